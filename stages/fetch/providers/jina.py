"""Jina Reader: a page as Markdown. It does not search."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from querymill.stages.fetch.providers import wire
from querymill.stages.fetch.providers.base import (
    Found,
    Profile,
    Provider,
    ProviderSettings,
    RawHit,
    Reply,
    Request,
    Search,
)
from querymill.stages.fetch.providers.failures import ErrorRule, page_failure, words
from querymill.stages.records import Failure
from querymill.stages.text import load_json

_TOKEN_USD = 0.05 / 1e6
_USUAL_TOKENS = 10_000
_KEYLESS_RATE = "20/min"
_TARGET_FAILED = re.compile(r"returned error \d|captcha", re.IGNORECASE)
_FITS_IN_PATH = re.compile(r"[!$-~]{1,2000}")


class Jina(Provider):
    kind = "jina"
    searches = False
    profile = Profile(
        base_url="https://r.jina.ai", key_envs=("JINA_API_KEY",), needs_key=False, lowest_rate="500/min"
    )
    error_rules = (
        ErrorRule("rejected", code=40301, specific=True),  # a 403, but for a URL that has failed too often
        ErrorRule("rejected", (400, 409, 413, 422, 451), specific=True),
        ErrorRule("rejected", code=40202),  # a feature above the tier, not an empty balance
    )

    def __init__(self, settings: ProviderSettings) -> None:
        super().__init__(settings)
        if self.keyless and self.base_url == self.profile.base_url:
            self.profile = replace(self.profile, rate=_KEYLESS_RATE, max_rate=_KEYLESS_RATE)

    def price(self, search: Search) -> float:
        return 0.0 if self.keyless else _USUAL_TOKENS * _TOKEN_USD

    def request(self, searches: Sequence[Search], key: str | None) -> Request:
        url = searches[0].text
        if _FITS_IN_PATH.fullmatch(url) and "/." not in url:
            return self.get(f"/{url}", key, {})
        return self.post("/", key, {"url": url})

    def decode(self, searches: Sequence[Search], reply: Reply) -> list[Found | Failure]:
        data = load_json(reply.body)
        if not isinstance(page := wire.pick(data, "data"), dict):
            raise ValueError(f"the reply has no page: {words(data)}")
        cost = 0.0 if self.keyless else wire.amount(wire.pick(page, "usage.tokens"), _TOKEN_USD)
        if _TARGET_FAILED.search(str(page.get("warning"))):
            return [page_failure(page["warning"], cost_usd=cost or 0.0)]
        title, published = page.get("title"), page.get("publishedTime")
        return [Found([RawHit(searches[0].text, title, text=page.get("content"), published=published)], cost)]
