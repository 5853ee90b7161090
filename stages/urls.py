"""Canonical URLs and domain matching."""

import re
from collections.abc import Iterable
from urllib.parse import urlsplit

MAX_URL_LENGTH = 8192

# Most hits need no more than their host cut out, and this is several times quicker than urlsplit.
_PLAIN = re.compile(r"https?://([a-z0-9-]++(?:\.[a-z0-9-]++)*)(?::(?!80/|443/)[1-9][0-9]{0,3})?/[!$&->@-~]*+")
_HOST = re.compile(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*|[0-9a-f]*:[0-9a-f:.]+")
_TRACKING = re.compile(
    r"(utm_\w*|gclid|gbraid|wbraid|dclid|fbclid|msclkid|yclid|igshid|mc_[ce]id|srsltid)(=|$)"
)
_ESCAPE = re.compile(r"%[0-9a-fA-F]{2}|[^!-$&-~]")
_OPAQUE = re.compile(r"\s*(https?://([a-z]+\.)?google(\.com?)?(\.[a-z]{2})?)?/goto\?", re.IGNORECASE)
_UNRESERVED = re.compile(r"[A-Za-z0-9._~-]")


def canonical(url: str) -> tuple[str, str] | None:
    """Return the canonical form of an http(s) URL and its domain, or None if it is no such URL.

    The scheme and host are folded, and the default port, credentials, fragment and tracking parameters
    go. The result still names the same page, so it can be fetched. The domain has no leading "www.".
    """
    if len(url) > MAX_URL_LENGTH:
        return None
    if (plain := _PLAIN.fullmatch(url)) and "/." not in url:
        return url, plain[1].removeprefix("www.")
    try:
        parts = urlsplit(url.strip())
        host, port = (parts.hostname or "").rstrip("."), parts.port
        if not host.isascii():
            host = _ascii_host(host)
        path = _ESCAPE.sub(_normal_escape, parts.path)
        query = _ESCAPE.sub(_normal_escape, parts.query)
    except ValueError:
        return None
    # Browsers end the host at a backslash and urlsplit does not, so they would disagree about the domain.
    if parts.scheme not in ("http", "https") or not _HOST.fullmatch(host) or "\\" in parts.netloc:
        return None
    authority = f"[{host}]" if ":" in host else host
    if port is not None and port != (443 if parts.scheme == "https" else 80):
        authority += f":{port}"
    query = "&".join(pair for pair in query.split("&") if pair and not _TRACKING.match(pair))
    rest = _without_dots(path) + (query and f"?{query}")
    return f"{parts.scheme}://{authority}{rest}", host.removeprefix("www.")


def origin_of(canonical_url: str) -> str:
    return "/".join(canonical_url.split("/", 3)[:3])


def is_opaque(url: str) -> bool:
    """Whether this is one of the links by which Google hides where a hit leads."""
    return "/goto?" in url and _OPAQUE.match(url) is not None


def destination(url: str) -> tuple[str, str] | None:
    """As `canonical`, for the link of a hit: None also where that does not tell which page is meant."""
    if (plain := _PLAIN.fullmatch(url)) and "/." not in url and len(url) <= MAX_URL_LENGTH:
        return url, plain[1].removeprefix("www.")
    return None if is_opaque(url) else canonical(url)


def as_url(text: str) -> str | None:
    """Return the canonical URL if the whole text is one http(s) URL."""
    if text[:4].lower() != "http" or len(text.split()) != 1:
        return None
    found = canonical(text)
    return found and found[0]


def bare_domain(text: str) -> str | None:
    """Return the domain that a user means by "www.a.org", "*.a.org" or "https://a.org/", or None."""
    text = text.strip().removeprefix("*").removeprefix(".")
    found = canonical(text if "://" in text else f"http://{text}")
    return found and found[1]


def site_filter(text: str) -> str | None:
    """Return the filter that a user means: a bare domain, with its path if it has one ("a.org/blog").

    None if it is no such thing, or has parameters or a wildcard that no filter could obey.
    """
    text = text.strip().removeprefix("*").removeprefix(".").removesuffix("/*")
    if not (found := canonical(text if "://" in text else f"http://{text}")):
        return None
    parts = urlsplit(found[0])
    return None if parts.query or "*" in parts.path else found[1] + parts.path.rstrip("/")


def covered(canonical_url: str, domain: str, filters: Iterable[str]) -> bool:
    """Whether a page is under one of these site filters. Paths match by whole segments."""
    for site in filters:
        host, _, folder = site.partition("/")
        if (domain == host or domain.endswith("." + host)) and (
            not folder or f"{urlsplit(canonical_url).path}/".startswith(f"/{folder}/")
        ):
            return True
    return False


def within(domain: str, domains: Iterable[str]) -> bool:
    """Whether the domain is one of these or a subdomain of one."""
    return any(domain == other or domain.endswith("." + other) for other in domains)


def _ascii_host(host: str) -> str:
    import idna

    try:
        return idna.encode(host, uts46=True).decode()
    except ValueError:  # the older rules allow symbols, but would turn "faß.de" into another host
        return host.encode("idna").decode()


def _normal_escape(match: re.Match[str]) -> str:
    text = match[0]
    if len(text) == 1:
        return "".join(f"%{byte:02X}" for byte in text.encode())
    plain = chr(int(text[1:], 16))
    return plain if _UNRESERVED.match(plain) else text.upper()


def _without_dots(path: str) -> str:
    kept: list[str] = []
    segments = path.split("/")[1:]
    for segment in segments:
        if segment == "..":
            del kept[-1:]
        elif segment != ".":
            kept.append(segment)
    if segments and segments[-1] in (".", ".."):
        kept.append("")
    return "/" + "/".join(kept)
