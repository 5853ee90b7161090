from datetime import UTC, datetime, timedelta

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from querymill.stages.fetch.providers.base import RawHit
from querymill.stages.records import Hit, Options
from querymill.stages.validate import validate

URL = "https://a.example/"
DAY, NINE = datetime(2026, 3, 2, tzinfo=UTC), datetime(2026, 3, 2, 9, tzinfo=UTC)


def one(**fields):
    (hit,), _ = validate([RawHit(URL, **fields)], Options())
    return hit


def urls(raw, **options):
    hits, dropped = validate([RawHit(url) for url in raw], Options(**options))
    assert [hit.rank for hit in hits] == list(range(1, len(hits) + 1))
    return [hit.url for hit in hits], dropped


def test_unusable_and_repeated_urls_are_dropped_and_counted():
    first = "HTTPS://WWW.A.example:443/x?utm_source=y#top"
    raw = [None, "", 7, ["x"], "/goto?url=x", "javascript:alert(1)", first, "https://www.a.example/x", URL]
    assert urls(raw) == ([first, URL], 7)
    (hit,), _ = validate([RawHit(first)], Options())
    assert (hit.canonical_url, hit.domain) == ("https://www.a.example/x", "a.example")


def test_the_count_is_filled_after_dropping_and_the_rest_is_not_counted():
    raw = [None, *(f"{URL}{n}" for n in range(20))]
    assert urls(raw, num_results=2) == (raw[1:3], 1)
    assert urls(raw, num_results=0) == (raw[1:], 1)


def test_domain_filters_take_subdomains_but_no_lookalikes():
    hosts = [
        "a.org",
        "www.a.org",
        "docs.a.org",
        "ads.a.org",
        "x.ads.a.org",
        "nota.org",
        "a.org.b.org",
        "a.org@b.org",
    ]
    raw = [f"https://{host}/" for host in hosts]
    assert urls(raw, include_domains=("a.org",), exclude_domains=("ads.a.org",)) == (raw[:3], 5)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        *(
            (text, NINE)
            for text in ("2026-03-02T09:00:00.000Z", "2026-03-02T09:00:00", "2026-03-02T11:00+02:00")
        ),
        *((text, NINE) for text in ("Mon, 02 Mar 2026 09:00:00 GMT", "Mon, 2 Mar 2026 04:00:00 -0500")),
        *((text, NINE) for text in ("Mon, 02 Mar 2026 04:00:00 EST", "2026-03-02 09:00:00 UTC")),
        *((number, NINE) for number in (1772442000, 1772442000.0, 1772442000000, "1772442000000")),
        *((text, DAY) for text in ("2026-03-02", " 2026-03-02 ", "20260302", "2026/03/02")),
        *((text, DAY) for text in ("Mar 2, 2026", "March 2nd, 2026", "2 Mar. 2026")),
        *(
            (text, None)
            for text in ("", "soon", "02/03/2026", "2026-02-30", "Foo 2, 2026", "2 months ago", "²")
        ),
        *((text, None) for text in ("0001-01-01T00:00:00Z", "9999-12-31T23:59:59-12:00", "9" * 9999)),
        *((value, None) for value in (0, 2026, -1e9, 1e300, float("nan"), True, [], {})),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_dates(value, expected):
    found = one(published=value).published_at
    assert found == expected and (found is None or found.tzinfo is UTC)


def test_a_recent_relative_date_counts_back_from_now():
    before = datetime.now(UTC).replace(microsecond=0)
    assert before <= one(published="17 hours ago").published_at + timedelta(hours=17) <= datetime.now(UTC)


def test_scores_are_finite_or_null():
    values = [0.5, 2, "1.5", float("nan"), float("-inf"), "inf", 10**400, True, "high", [1]]
    assert [one(score=value).score for value in values] == [0.5, 2.0, 1.5, *[None] * 7]


def test_text_of_other_types():
    hit = one(title=["First", "Second"], snippet=["a", None, "b\ud800"], text={"a": 1}, id=7)
    assert (hit.title, hit.snippet, hit.text, hit.provider_id) == ("First", "a\nb\ufffd", None, "7")
    assert (one(title=1984).title, one(title=True).title) == ("1984", None)


TEXT = st.text(st.characters() | st.sampled_from("\0\ud800:/[]@%"))
VALUE = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    TEXT,
    st.lists(TEXT | st.none(), max_size=2),
    st.dictionaries(TEXT, st.none(), max_size=1),
    st.datetimes().map(datetime.isoformat),
)
ANY_URL = VALUE | TEXT.map("http://{}".format) | TEXT.map((URL + "{}").format)


@given(st.lists(st.builds(RawHit, ANY_URL, *[VALUE] * 6), max_size=4))
def test_any_json_gives_hits_that_can_be_stored(raw):
    hits, dropped = validate(raw, Options(num_results=0))
    assert len(hits) + dropped == len(raw)
    assert msgspec.json.decode(msgspec.json.encode(hits), type=list[Hit]) == hits
