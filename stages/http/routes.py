"""How a server is reached: its URL, the environment's proxy, and whose certificates are trusted."""

import os
import ssl
import urllib.request
from functools import cache, lru_cache
from typing import NamedTuple

import httpx

from querymill.stages.errors import ConfigError
from querymill.stages.http.messages import NoReply

KEEPALIVE_S = 4  # under the 5 s at which many servers hang up


class Route(NamedTuple):
    proxy: str | None = None
    address: str | None = None  # dialled in place of the URL's host, which is then never looked up


@lru_cache(maxsize=64)
def parse_url(url: str) -> httpx.URL:
    try:
        return httpx.URL(url)
    except (httpx.InvalidURL, UnicodeError) as error:
        raise NoReply("unsendable", str(error)) from None


def proxy_for(url: httpx.URL) -> str | None:
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(url.netloc.decode()):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def tls_context() -> ssl.SSLContext:
    return _tls_context(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


@cache
def _tls_context(*_read_by_httpx: str | None) -> ssl.SSLContext:
    try:
        return httpx.create_ssl_context()
    except OSError as error:
        raise ConfigError(f"SSL_CERT_FILE or SSL_CERT_DIR cannot be read ({error}). Correct it.") from None
