"""Jina Reader: a page as Markdown. It does not search."""

import os
import re
from collections.abc import Sequence

from msgspec.structs import replace

from querymill.stages.fetch.providers import wire
from querymill.stages.fetch.providers.base import (
    Found,
    Profile,
    ProviderSettings,
    Reply,
    Request,
    Search,
)
from querymill.stages.fetch.providers.builtin import BuiltIn, Meaning
from querymill.stages.fetch.providers.failures import error_body, page_failure, words
from querymill.stages.records import Failure
from querymill.stages.text import load_json

_TOKEN_USD = 0.05 / 1e6
_USUAL_TOKENS = 10_000
_KEYLESS_RATE = "20/min"
_TARGET_FAILED = re.compile(r"returned error \d|captcha", re.IGNORECASE)
_FITS_IN_PATH = re.compile(r"[!$-~]{1,2000}")


class Jina(BuiltIn):
    kind = "jina"
    searches = False
    profile = Profile(base_url="https://r.jina.ai", key_envs=("JINA_API_KEY",), needs_key=False)
    meanings = (
        Meaning("rejected", code=40301, specific=True),  # a 403, but for a URL that has failed too often
        Meaning("rejected", (400, 409, 413, 422, 451), specific=True),
        Meaning("rejected", code=40202),  # a feature above the tier, not an empty balance
    )

    def __init__(self, settings: ProviderSettings) -> None:
        super().__init__(settings)
        self._keyless = not settings.api_key_env and not os.environ.get("JINA_API_KEY")
        if self._keyless and self.base_url == self.profile.base_url:
            self.profile = replace(self.profile, rate=_KEYLESS_RATE, max_rate=_KEYLESS_RATE)

    def price(self, search: Search) -> float:
        return 0.0 if self._keyless else _USUAL_TOKENS * _TOKEN_USD

    def request(self, searches: Sequence[Search], key: str | None) -> Request:
        url = searches[0].text
        if _FITS_IN_PATH.fullmatch(url) and "/." not in url:
            return self._get(f"/{url}", key, {})
        return self._post("/", key, {"url": url})

    def decode(self, searches: Sequence[Search], reply: Reply) -> list[Found | Failure]:
        data = load_json(reply.body)
        if not isinstance(page := wire.dig(data, "data"), dict):
            raise ValueError(f"the reply has no page: {words(data)}")
        cost = 0.0 if self._keyless else wire.amount(wire.dig(page, "usage", "tokens"), _TOKEN_USD)
        if _TARGET_FAILED.search(str(page.get("warning"))):
            return [page_failure(page["warning"], cost_usd=cost or 0.0)]
        title, published = page.get("title"), page.get("publishedTime")
        return [wire.page_read(searches[0].text, title, page.get("content"), published, cost)]

    def classify(self, reply: Reply) -> Failure:
        wait = wire.amount(wire.dig(error_body(reply.body), "retryAfter"))
        return replace(super().classify(reply), retry_after=wait)
