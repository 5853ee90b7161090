import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from querymill.stages.urls import as_url, bare_domain, canonical, within


@pytest.mark.parametrize(
    ("url", "expected", "domain"),
    [
        ("https://a.org", "https://a.org/", "a.org"),
        (" HTTP://Me:pw@WWW.A.org.:80/Path#top ", "http://www.a.org/Path", "a.org"),
        ("https://a.org:443/x", "https://a.org/x", "a.org"),
        ("https://a.org:80/x", "https://a.org:80/x", "a.org"),
        ("https://a.org/x?utm_source=a&b=1&gclid=2&gclid2=3", "https://a.org/x?b=1&gclid2=3", "a.org"),
        ("https://a.org/x?", "https://a.org/x", "a.org"),
        ("https://a.org/a/./b/../c/.well-known", "https://a.org/a/c/.well-known", "a.org"),
        ("https://a.org/%7eme/%2f/é x", "https://a.org/~me/%2F/%C3%A9%20x", "a.org"),
        ("https://a.org/100%", "https://a.org/100%25", "a.org"),
        ("https://bücher.example/", "https://xn--bcher-kva.example/", "xn--bcher-kva.example"),
        ("https://faß.example/", "https://xn--fa-hia.example/", "xn--fa-hia.example"),
        ("http://[::1]:8080/x", "http://[::1]:8080/x", "::1"),
    ],
)
def test_canonical(url, expected, domain):
    assert canonical(url) == (expected, domain)


@pytest.mark.parametrize(
    "url",
    [
        *("", "a.org", "/x", "//a.org/", "ftp://a.org/", "file:///x", "https://", "https://a b.org/"),
        *("https://a.org:x/", "https://a.org:99999/", "https://a.org:1٤/x", "https://[::1/", "https://a..1/"),
        *("https://a.org/\ud800", "https://b.org\\@a.org/"),
        pytest.param("https://a.org/" + "x" * 9000, id="too long"),
    ],
    ids=ascii,
)
def test_what_is_no_web_address(url):
    assert canonical(url) is None


PIECES = st.sampled_from([*"/.?&=#%:@\\ aZé41", "..", "%2e", "%41", "%25", "utm_x", ":80", ":443", "www."])


@settings(max_examples=400)
@given(st.sampled_from(["http://a", "https://www.a.org", "https://a.org/"]), st.lists(PIECES, max_size=8))
def test_canonical_is_stable_and_the_quick_path_agrees_with_the_slow(start, pieces):
    url = start + "".join(pieces)
    found = canonical(url)
    assert found == canonical(" " + url)
    assert found is None or canonical(found[0]) == found


def test_as_url_takes_only_a_whole_url():
    assert as_url("HTTPS://a.org") == "https://a.org/"
    assert [as_url(text) for text in ("https://a.org review", "http status codes", "httpx", "")] == [None] * 4


def test_domains_as_users_write_them():
    assert {bare_domain(text) for text in ("A.org", "www.a.org", "*.a.org", ".a.org", "https://a.org/x")} == {
        "a.org"
    }
    assert bare_domain("not a domain") is None
    assert within("x.a.org", ["b.org", "a.org"]) and not within("xa.org", ["a.org"])
