"""DataForSEO: Google's results, live or through its queue. Most of its errors come inside a 200."""

import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from msgspec.structs import replace

from querymill.stages.fetch.providers import fitting, wire
from querymill.stages.fetch.providers.base import Found, Profile, RawFeature, RawHit, Reply, Request, Search
from querymill.stages.fetch.providers.batches import by_echo
from querymill.stages.fetch.providers.failures import error_body, words
from querymill.stages.fetch.providers.fitting import Codes, Conflict, without
from querymill.stages.fetch.providers.queues import Items, QueuedProvider, QueueSettings, QueueTerms, Receipt
from querymill.stages.fetch.providers.wire import FeatureBlock
from querymill.stages.records import Failure, FailureKind, Options
from querymill.stages.text import load_json

_PATH = "/v3/serp/google/organic"
_DONE, _SOME_PAGES_MISSING, _NOTHING_FOUND, _GOOGLE_FAILED, _BAD_FIELD = 20000, 40106, 40102, 40101, 40501
_DUPLICATES, _UNDER_WAY, _GONE = (40205, 40206), (20100, 40601, 40602), (40401, 40403)
_KINDS: dict[int, FailureKind] = {
    **dict.fromkeys((40100, 40104, 40201, 40204, 40207), "auth"),
    **dict.fromkeys((40200, 40203, 40210), "quota"),
    **dict.fromkeys((40202, 40209), "rate_limited"),
    **dict.fromkeys((_GOOGLE_FAILED, 40103), "server"),
}
_DEAR_OPERATOR = re.compile(
    r"\b((all)?in(anchor|text|title|url)|cache|define|definition|filetype|id|info|link|site):", re.IGNORECASE
)
_TIMEOUT_SHARE_A_PAGE = 1 / 3  # 10 s of the default 30; a page usually takes 3 to 6
_PLACES = ("location_code", "location_name", "location_coordinate")
_LANGUAGES = ("language_code", "language_name")
# A page is one list of items, each of some type. The paths are within an item of that type.
_BLOCKS = {
    "featured_snippet": [FeatureBlock("answer_box", ".")],
    "answer_box": [FeatureBlock("answer_box", ".", url="links.0.url")],
    "people_also_ask": [
        FeatureBlock(
            "people_also_ask",
            "items",
            "title",
            ("expanded_element.0.description", "expanded_element.0.items"),
            "expanded_element.0.url",
        )
    ],
    "related_searches": [FeatureBlock("related_search", "items")],
    "ai_overview": [
        FeatureBlock("ai_overview", ".", (), ("markdown", "items"), ()),
        FeatureBlock("ai_overview_source", "references"),
    ],
    "knowledge_graph": [FeatureBlock("knowledge_panel", ".")],
    "paid": [FeatureBlock("ad", ".")],
    "local_pack": [FeatureBlock("local", ".")],
    "top_stories": [FeatureBlock("news", "items", text="source")],
}


def _in_another_country(options: Options, params: object) -> bool:
    named = fitting.country_codes().get(options.location.rpartition(",")[2].strip().lower())
    return bool(options.location and options.country and named != options.country)


def _cannot_stop(options: Options, params: object) -> bool:
    return options.num_results > 10 and (len(options.stop_at) > 10 or "/" in "".join(options.stop_at))


class DataForSEO(QueuedProvider):
    kind = "dataforseo"
    honours = wire.DATES | {"country", "language", "location", "device"}
    closed_lists = (
        ("language", fitting.GOOGLE_LANGUAGES),
        ("device", Codes({"desktop", "mobile"})),
        ("country", Codes(fitting.numeric_codes())),
    )
    conflicts = (
        Conflict(_in_another_country, "takes a location or a country; the country is ignored"),
        Conflict(
            _cannot_stop, "stops at up to 10 domains, with no path; stop_at is ignored", without("stop_at")
        ),
        fitting.UNDOCUMENTED_DATES,
    )
    max_results = 200
    billed_page = 10
    max_query_length = 700
    dearer_query = _DEAR_OPERATOR
    charge_path = "cost"  # of the whole reply, and of each task
    beside_hits = ()
    profile = Profile(
        base_url="https://api.dataforseo.com",
        key_envs=("DATAFORSEO_API_KEY", "DATAFORSEO_KEY"),
        rate="2000/min",
        concurrency=30,
        limit_counts="requests",
    )

    terms = QueueTerms(usual_s=300, longest_s=2700, list_rate="20/min")

    def __init__(self, settings: QueueSettings) -> None:
        super().__init__(settings)
        if self.queued:
            self.profile, self.max_results = replace(self.profile, max_batch=100, batch_size=100), 700

    def price(self, search: Search) -> float:
        page_usd = (0.0012 if self.settings.params.get("priority") == 2 else 0.0006) if self.queued else 0.002
        pages = -(-self._depth(search.options) // 10) * (5 if _DEAR_OPERATOR.search(search.text) else 1)
        return page_usd * (pages + bool(self.settings.params.get("load_async_ai_overview")))

    def timeout(self, search: Search, usual_s: float) -> float:
        """A live search crawls its pages one after another, and a reply that is given up on is paid for."""
        further_pages = 0 if self.queued else self._depth(search.options) // 10 - 1
        return usual_s * (1 + max(further_pages, 0) * _TIMEOUT_SHARE_A_PAGE)

    def request(self, searches: Sequence[Search], key: str | None) -> Request:
        return self.post(f"{self._path}/live/advanced", key, [self._task(searches[0])])

    def decode(self, searches: Sequence[Search], reply: Reply) -> list[Found | Failure] | Failure:
        if isinstance(tasks := _tasks(reply), Failure):
            return tasks
        item = self._answer(searches[0], tasks[0])
        return item if isinstance(item, Failure) else [item]

    def submit(self, searches: Sequence[Search], tags: Sequence[str], key: str | None) -> Request:
        tasks = [self._task(search) | {"tag": tag} for search, tag in zip(searches, tags, strict=True)]
        return self.post(f"{self._path}/task_post", key, tasks)

    def receipts(self, searches: Sequence[Search], tags: Sequence[str], reply: Reply) -> Items:
        if isinstance(tasks := _tasks(reply), Failure):
            return tasks
        if len(tasks) == 1 and not wire.pick(tasks[0], "data.tag") and _is_refusal(tasks[0]):
            return _failure(tasks[0])
        own = by_echo(tasks, [task.get("data") for task in tasks], [{"tag": tag} for tag in tags], "tag")
        return [
            (_receipt(task) or self._answer(search, task))
            if task
            else Failure("bad_response", "the reply has no task with this one's tag")
            for search, task in zip(searches, own, strict=True)
        ]

    def poll(self, task_id: str, key: str | None) -> Request:
        return self.get(f"{self._path}/task_get/advanced/{quote(task_id, safe='')}", key, {})

    def collect(self, search: Search, reply: Reply) -> Items:
        if isinstance(tasks := _tasks(reply), Failure):
            return [replace(tasks, kind="expired")] if self.declares_expired(reply) else tasks
        if tasks[0].get("status_code") in _UNDER_WAY:
            return [Receipt(str(tasks[0].get("id")))]
        if tasks[0].get("status_code") in _GONE:
            return [replace(_failure(tasks[0]), kind="expired")]
        return [self._answer(search, tasks[0])]

    def declares_expired(self, reply: Reply) -> bool:
        return wire.pick(error_body(reply.body), "status_code") in _GONE

    def ready_list(self, key: str | None) -> Request:
        return self.get(f"{self._path}/tasks_ready", key, {})

    def ready(self, reply: Reply) -> list[Receipt] | Failure:
        if isinstance(tasks := _tasks(reply), Failure):
            return tasks
        if tasks[0].get("status_code") not in (_DONE, _NOTHING_FOUND):
            return _failure(tasks[0])
        listed = [] if tasks[0].get("result") is None else wire.objects(tasks[0], "result")
        return [Receipt(str(each["id"]), tag=str(each.get("tag"))) for each in listed if each.get("id")]

    def classify(self, reply: Reply) -> Failure:
        failure = super().classify(reply)
        code = wire.pick(error_body(reply.body), "status_code")
        return replace(failure, kind=_KINDS.get(code, failure.kind)) if type(code) is int else failure

    @property
    def _path(self) -> str:
        """What `base_url` lacks: the vendor's documentation gives it with and without the path."""
        return "" if self.base_url.endswith(_PATH) else _PATH[3:] if self.base_url.endswith("/v3") else _PATH

    def credentials(self, key: str | None) -> dict[str, str]:
        return wire.login(key, "Basic")  # its dashboard also shows the login and password encoded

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
        if dates := fitting.google_dates(options):
            task["search_param"] = f"{task.get('search_param', '')}&tbs={dates}"
        if options.stop_at and self._depth(options) > 10:
            targets = [{"match_value": site, "match_type": "with_subdomains"} for site in options.stop_at]
            task |= {"stop_crawl_on_match": targets, "target_search_mode": "all"}
            task["find_targets_in"] = ["organic"]  # or an ad would end the crawl before the site's rank
        keyword = search.text.replace("%", "%25").replace("+", "%2B")  # the server decodes it once more
        return task | wire.given(keyword=keyword, depth=self._depth(options), device=options.device)

    def _answer(self, search: Search, task: dict[str, Any]) -> Found | Failure:
        code, cost = task.get("status_code"), self.charge(search, task)
        if code == _NOTHING_FOUND:
            return Found([], cost)
        if code not in (_DONE, _SOME_PAGES_MISSING):
            billed = self.cost(search) if cost is None and code == _GOOGLE_FAILED else cost
            return replace(_failure(task), cost_usd=billed or 0.0)
        try:
            found = _read_page(wire.objects(task, "result")[0], cost)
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
    return {"location_code": 2000 + fitting.numeric_codes()[options.country]} if options.country else {}


def _tasks(reply: Reply) -> list[dict[str, Any]] | Failure:
    data = load_json(reply.body)
    if wire.pick(data, "status_code") not in (None, _DONE):
        return _failure(data)
    return wire.objects(data, "tasks") or Failure("bad_response", wire.no_results(data, "tasks"))


def _receipt(task: dict[str, Any]) -> Receipt | Failure | None:
    if task.get("status_code") not in _UNDER_WAY:
        return None
    if not task.get("id"):
        return Failure("bad_response", "the task was taken, but has no id")
    return Receipt(str(task["id"]), wire.amount(task.get("cost")))


def _is_refusal(task: dict[str, Any]) -> bool:
    return type(code := task.get("status_code")) is int and _KINDS.get(code) in (
        "auth",
        "quota",
        "rate_limited",
    )


def _failure(part: dict[str, Any]) -> Failure:
    """Of a whole reply, or of one task in it."""
    code, said = part.get("status_code"), words(part)
    if type(code) is not int:
        return Failure("bad_response", "the reply has a task with no status_code")
    message = f"HTTP 200: {said} ({code})"
    kind = _KINDS.get(code) or ("server" if code >= 50000 else "rejected")
    return Failure(
        kind, message, specific=code in _DUPLICATES or (code == _BAD_FIELD and "'keyword'" in said)
    )


def _read_page(result: dict[str, Any], cost: float | None) -> Found:
    """Raises ValueError unless it has items, or says that it has none."""
    none = result.get("items") is None and result.get("items_count") == 0
    items = [] if none else wire.objects(result, "items")
    hits = [
        RawHit(
            item.get("url"),
            item.get("title"),
            item.get("description"),
            published=item.get("timestamp"),
            position=item.get("rank_group"),
            site=item.get("breadcrumb") or item.get("domain"),
        )
        for item in items
        if item.get("type", "organic") == "organic"
    ]
    features = [
        each for item in items for each in wire.features(item, _BLOCKS.get(str(item.get("type")), ()))
    ]
    if result.get("spell") and wire.pick(result, "spell.type") != "did_you_mean":  # only a suggestion
        features.append(RawFeature("corrected_query", wire.pick(result, "spell.keyword")))
    return Found(hits, cost, features=features, echo=result.get("keyword"))
