"""What every search adapter must do."""

from datetime import date

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.wires import BASE_URL, WIRES, adapter, parameters, reply, search, sent

from querymill.stages.errors import ConfigError
from querymill.stages.fetch.providers import kinds, provider_class
from querymill.stages.records import Failure, Options
from querymill.stages.validate import validate

every_kind = pytest.mark.parametrize("kind", WIRES)
AWKWARD = 'C++ & "x" {key} {query} 100% a/b?c=d#e\\ é 東京 \r\nHost: x'


def outcome(kind, body, status=200):
    """One search's result, read as the fetch stage reads it."""
    provider = adapter(kind)
    if status != 200:
        return provider.classify(reply(body, status))
    try:
        decoded = provider.decode([search()], reply(body))
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        return Failure("bad_response", str(error))
    if isinstance(decoded, Failure):
        return decoded
    (item,) = decoded
    return item


def test_every_search_adapter_is_under_contract():
    assert {kind for kind in kinds() if provider_class(kind).searches} == set(WIRES)
    assert all(provider_class(kind).kind == kind for kind in kinds())


def test_unknown_kind_lists_the_known_ones():
    with pytest.raises(ConfigError, match=r'"exaa".*exa, tavily'):
        provider_class("exaa")


@every_kind
def test_request_has_the_path_the_key_and_the_exact_words(kind):
    wire = WIRES[kind]
    request = adapter(kind, base_url=BASE_URL + "/").request([search(AWKWARD)], "KEY")
    assert request.url.partition("?")[0] == BASE_URL + wire.path
    assert str(httpx.URL(request.url)) == request.url
    spaced = " ".join(AWKWARD.translate(dict.fromkeys(map(ord, wire.drops), " ")).split())
    assert wire.words(sent(request)) == (spaced if wire.drops else AWKWARD)
    place, value = wire.key_in
    assert (parameters(request.url)[place[1:]] if place[0] == "?" else request.headers[place]) == value
    assert repr(request).count("KEY") == 1
    assert request.method == ("POST" if request.body else "GET")


@every_kind
def test_params_pass_through_but_cannot_replace_the_words(kind):
    params = {"own_option": "own_value", "q": "other", "srsearch": "other"}
    if "search" not in kind:
        params["query"] = "other"
    request = adapter(kind, params=params).request([search("mine")], "KEY")
    assert "own_value" in repr(request)
    assert WIRES[kind].words(sent(request)) == "mine"


@every_kind
@pytest.mark.parametrize(
    ("name", "value"),
    {
        "type": "deep",
        "country": "DE",
        "language": "fr",
        "location": "Austin, Texas",
        "device": "mobile",
        "include_domains": ("a.example",),
        "exclude_domains": ("a.example",),
        "start_date": date(2026, 1, 2),
        "end_date": date(2026, 3, 4),
    }.items(),
)
def test_no_option_is_dropped_in_silence(kind, name, value):
    provider = adapter(kind)
    translated = provider.request([search(**{name: value})], "KEY") != provider.request([search()], "KEY")
    assert translated or any(name in line for line in provider.warnings(Options(**{name: value})))


@every_kind
def test_defaults_raise_no_warning_and_take_one_page(kind):
    provider = adapter(kind)
    for options in (Options(), Options(num_results=0, type="auto")):
        assert (provider.warnings(options), provider.pages(options)) == ([], 1)
    assert provider.refuse(search()) is None
    assert (provider.price(search()) is None) == (kind == "custom")


@pytest.mark.parametrize("kind", sorted(set(WIRES) - {"custom", "linkup"}))
def test_a_count_out_of_reach_is_named(kind):
    assert "at most" in adapter(kind).warnings(Options(num_results=20_000))[0]


@every_kind
def test_success(kind):
    wire = WIRES[kind]
    found = outcome(kind, wire.reply([wire.hit("https://a.example/1"), wire.hit("https://b.example/2")]))
    hits, dropped = validate(found.hits, Options())
    assert [(hit.rank, hit.snippet) for hit in hits] == [(1, "Some words"), (2, "Some words")]
    assert hits[0].url.endswith("https://a.example/1")
    assert hits[0].title == ("https://a.example/1" if kind == "wikipedia" else "A title")
    assert (dropped, list(found.warnings)) == (0, [])


@every_kind
def test_empty_is_an_answer(kind):
    found = outcome(kind, WIRES[kind].empty or WIRES[kind].reply([]))
    assert (found.hits, found.more) == ([], False)


@every_kind
def test_null_hits_and_fields(kind):
    wire = WIRES[kind]
    found = outcome(kind, wire.reply([None, wire.hit(None), wire.hit("https://a.example/1", None, None)]))
    (hit,), dropped = validate(found.hits, Options())
    assert (hit.rank, hit.snippet, hit.published_at, dropped) == (1, None, None, 2)


@pytest.mark.parametrize(
    ("kind", "case", "expected"),
    [
        (kind, case, expected)
        for kind in WIRES
        for case, expected in (("throttle", "rate_limited"), ("quota", "quota"), ("bad_key", "auth"))
        if getattr(WIRES[kind], case)
    ],
)
def test_throttle_spent_quota_and_bad_key(kind, case, expected):
    status, body = getattr(WIRES[kind], case)
    failure = outcome(kind, body, status)
    assert (failure.kind, failure.specific) == (expected, False)
    assert failure.message.startswith(f"HTTP {status}: ") and "says no" in failure.message


@every_kind
def test_an_error_inside_a_200_is_no_empty_answer(kind):
    body, expected = WIRES[kind].inside
    failure = outcome(kind, body)
    assert failure.kind == expected and "says no" in failure.message


@every_kind
@pytest.mark.parametrize("body", [b"", b"<html>Welcome</html>", b"{}", b"[]", b"null", b'{"status": "ok"}'])
def test_a_reply_from_some_other_server_is_no_empty_answer(kind, body):
    assert outcome(kind, body).kind == "bad_response"


@every_kind
def test_statuses_that_mean_the_same_everywhere(kind):
    expected = {301: "rejected", 404: "rejected", 422: "invalid", 500: "server", 503: "overloaded"}
    for status, meaning in expected.items():
        for body in (b"", b"\xff\x1b[2J" + b"word " * 9999, b"[" * 9999, b'{"error": [{"code": {}}]}'):
            failure = outcome(kind, body, status)
            assert (failure.kind, failure.specific) == (meaning, False)
            assert failure.message.isprintable() and len(failure.message) < 300


def test_a_long_message_is_not_cut_inside_an_echoed_key():
    for padding in range(215, 245):
        message = outcome("serpapi", {"error": "x" * padding + " key=SECRET0123456789 is bad"}, 401).message
        assert "SECRET0123456789" in message or "SE" not in message


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=3,
)
ODD_FIELDS = (
    "id score date publishedDate published_date page_age timestamp pageid text _formatted _rankingScore"
)


@settings(max_examples=40)
@given(JSON, JSON)
def test_one_odd_hit_never_costs_the_reply(odd, other):
    for kind, wire in WIRES.items():
        strange = dict.fromkeys(ODD_FIELDS.split(), other) | wire.hit("https://a.example/1", odd, other)
        body = wire.reply([odd, wire.hit(odd), strange, wire.hit("https://b.example/2")])
        hits, _ = validate(outcome(kind, body).hits, Options())
        assert hits[-1].url.endswith("https://b.example/2")
