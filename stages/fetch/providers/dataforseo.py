"""DataForSEO: Google's results, live or through its queue. Most of its errors come inside a 200."""

import re
from base64 import b64encode
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from querymill.stages.fetch.providers import places, wire
from querymill.stages.fetch.providers.base import Found, Profile, Reply, Request, Search
from querymill.stages.fetch.providers.builtin import BuiltIn
from querymill.stages.fetch.providers.dataforseo_page import read_page
from querymill.stages.fetch.providers.failures import error_body, words
from querymill.stages.fetch.providers.fitting import Codes, Conflict, without
from querymill.stages.records import Failure, FailureKind, Options
from querymill.stages.text import load_json

_PATH = "/v3/serp/google/organic"
_DONE, _SOME_PAGES_MISSING, _NOTHING_FOUND, _GOOGLE_FAILED, _BAD_FIELD = 20000, 40106, 40102, 40101, 40501
_DUPLICATES = (40205, 40206)
_KINDS: dict[int, FailureKind] = {
    **dict.fromkeys((40100, 40104, 40201, 40204, 40207), "auth"),
    **dict.fromkeys((40200, 40203, 40210), "quota"),
    **dict.fromkeys((40202, 40209), "rate_limited"),
    **dict.fromkeys((_GOOGLE_FAILED, 40103), "server"),
}
_DEAR_OPERATOR = re.compile(
    r"\b((all)?in(anchor|text|title|url)|cache|define|definition|filetype|id|info|link|site):", re.IGNORECASE
)
_PLACES = ("location_code", "location_name", "location_coordinate")
_LANGUAGES = ("language_code", "language_name")


def _in_another_country(options: Options, params: object) -> bool:
    named = places.country_codes().get(options.location.rpartition(",")[2].strip().lower())
    return bool(options.location and options.country and named != options.country)


def _cannot_stop(options: Options, params: object) -> bool:
    return options.num_results > 10 and (len(options.stop_at) > 10 or "/" in "".join(options.stop_at))


class DataForSEO(BuiltIn):
    kind = "dataforseo"
    honours = wire.DATES | {"country", "language", "location", "device"}
    closed_lists = (
        ("language", places.GOOGLE_LANGUAGES),
        ("device", Codes({"desktop", "mobile"})),
        ("country", Codes(places.numeric_codes())),
    )
    conflicts = (
        Conflict(_in_another_country, "takes a location or a country; the country is ignored"),
        Conflict(
            _cannot_stop, "stops at up to 10 domains, with no path; stop_at is ignored", without("stop_at")
        ),
    )
    max_results = 200
    max_query_length = 700
    profile = Profile(
        base_url="https://api.dataforseo.com",
        key_envs=("DATAFORSEO_API_KEY", "DATAFORSEO_KEY"),
        rate="2000/min",
        concurrency=30,
        limit_counts="requests",
    )

    def price(self, search: Search) -> float:
        page_usd = 0.002
        return (
            page_usd
            * -(-self._depth(search.options) // 10)
            * (5 if _DEAR_OPERATOR.search(search.text) else 1)
        )

    def warnings(self, options: Options) -> list[str]:
        return super().warnings(options) + wire.unconfirmed_dates(self.kind, options)

    def request(self, searches: Sequence[Search], key: str | None) -> Request:
        return self._post(f"{self._path}/live/advanced", key, [self._task(searches[0])])

    def decode(self, searches: Sequence[Search], reply: Reply) -> list[Found | Failure] | Failure:
        if isinstance(tasks := _tasks(reply), Failure):
            return tasks
        item = self._answer(searches[0], tasks[0])
        return item if isinstance(item, Failure) else [item]

    def classify(self, reply: Reply) -> Failure:
        failure = super().classify(reply)
        code = wire.dig(error_body(reply.body), "status_code")
        return replace(failure, kind=_KINDS.get(code, failure.kind)) if type(code) is int else failure

    @property
    def _path(self) -> str:
        """What `base_url` lacks: the vendor's documentation gives it with and without the path."""
        return "" if self.base_url.endswith(_PATH) else _PATH[3:] if self.base_url.endswith("/v3") else _PATH

    def _credentials(self, key: str | None) -> dict[str, str]:
        """Its dashboard also shows the login and password encoded, and that form has no colon."""
        token = b64encode(key.encode()).decode() if key and ":" in key else key
        return {"authorization": f"Basic {token}"} if token else {}

    def _depth(self, options: Options) -> int:
        """Whole pages, as they are billed."""
        own = self.settings.params.get("depth")
        return -(-self.count(options) // 10) * 10 or (own if type(own) is int and own > 0 else 10)

    def _task(self, search: Search) -> dict[str, Any]:
        options, task = self.fitted(search.options), dict(self.settings.params)
        language, _, region = options.language.partition("-")
        for names, asked, default in (
            (_PLACES, _place(options), {"location_code": 2840}),
            (
                _LANGUAGES,
                wire.given(language_code=f"{language}-{region.upper()}" if region else language),
                {"language_code": "en"},
            ),
        ):
            own = {name: task.pop(name) for name in names if name in task}
            task |= asked or own or default
        if dates := wire.google_dates(options):
            task["search_param"] = f"{task.get('search_param', '')}&tbs={dates}"
        if options.stop_at and self._depth(options) > 10:
            targets = [{"match_value": site, "match_type": "with_subdomains"} for site in options.stop_at]
            task |= {"stop_crawl_on_match": targets, "target_search_mode": "all"}
        keyword = search.text.replace("%", "%25").replace("+", "%2B")  # the server decodes it once more
        return task | wire.given(keyword=keyword, depth=self._depth(options), device=options.device)

    def _answer(self, search: Search, task: dict[str, Any]) -> Found | Failure:
        code, cost = task.get("status_code"), wire.amount(task.get("cost"))
        if code == _NOTHING_FOUND:
            return Found([], cost)
        if code not in (_DONE, _SOME_PAGES_MISSING):
            billed = self.cost(search) if cost is None and code == _GOOGLE_FAILED else cost
            return replace(_failure(task), cost_usd=billed or 0.0)
        try:
            found = replace(read_page(wire.objects(task, "result")[0]), cost_usd=cost)
        except (ValueError, IndexError):
            return Failure("bad_response", "the task is done, but has no items", cost_usd=cost or 0.0)
        if code == _DONE:
            return found
        if not found.hits:
            return replace(_failure(task), kind="server", cost_usd=cost or 0.0)
        return replace(found, warnings=[f"{self.kind} could not fetch some of the pages ({words(task)})"])


def _place(options: Options) -> dict[str, object]:
    place = ",".join(part.strip() for part in options.location.split(","))
    if place.isdecimal():
        return {"location_code": int(place)}
    if re.fullmatch(r"-?[\d.]+,-?[\d.]+(,\w+)?", place):
        return {"location_coordinate": place}
    if place:
        return {"location_name": place}
    return {"location_code": 2000 + places.numeric_codes()[options.country]} if options.country else {}


def _tasks(reply: Reply) -> list[dict[str, Any]] | Failure:
    data = load_json(reply.body)
    if wire.dig(data, "status_code") not in (None, _DONE):
        return _failure(data)
    return wire.objects(data, "tasks") or Failure("bad_response", str(wire.no_results(data, "tasks")))


def _failure(part: dict[str, Any]) -> Failure:
    """Of a whole reply, or of one task in it."""
    code, said = part.get("status_code"), words(part)
    if type(code) is not int:
        return Failure("bad_response", "the reply has a task with no status_code")
    message = f"HTTP 200: {said} ({code})"
    field = re.search(r"'(\w+)'", said) if code == _BAD_FIELD else None
    if field and field[1] != "keyword":
        advice = "Change the option or the setting that gives it."
        return Failure("misconfigured", f'the parameter "{field[1]}" is refused ({message}). {advice}')
    kind = _KINDS.get(code) or ("server" if code >= 50000 else "rejected")
    return Failure(kind, message, specific=bool(field) or code in _DUPLICATES)
