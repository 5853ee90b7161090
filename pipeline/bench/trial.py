"""A provider benchmark: the same queries to each provider in turn, as ordinary runs into one folder."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import cycle, islice
from pathlib import Path

import msgspec

from querymill.config.setup import Setup
from querymill.runs.run import Run
from querymill.runs.watcher import Watcher
from querymill.stages.errors import ConfigError, InputError
from querymill.stages.identity import search_key
from querymill.stages.records import Row
from querymill.stages.urls import as_url

REQUESTS_A_QUERY = 2  # the default cap leaves room for retries and 429s


@dataclass(slots=True)
class _Chosen:
    rows: list[Row]
    description: str
    streaming: bool = False
    warnings: list[str] = field(default_factory=list)

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)


class Trial:
    """Takes the first distinct queries of a list, as many as the caps allow.

    To find a limit, a short list is repeated, and the limiter seeks refusals instead of avoiding them.
    """

    def __init__(
        self, setup: Setup, rows: Iterable[Row], *, queries: int, max_requests: int | None, find_limit: bool
    ) -> None:
        if not setup.chain:
            raise ConfigError("Name the providers to compare, as in `querymill bench -p exa -p brave`.")
        setup.require_keys()
        self.setup = setup
        self.find_limit = find_limit
        self.price_usd = sum(endpoint.price("", setup.options) or 0 for endpoint in setup.chain)
        budget = setup.config.budget or 0
        affordable = int(budget / self.price_usd + 1e-9) if self.price_usd else queries
        if not affordable:
            raise ConfigError(f"A budget of ${budget:g} does not buy one query from each. Raise --budget.")
        count = min(queries, affordable, max_requests or queries)
        distinct: dict[str, Row] = {}
        for row in rows:
            if not row.problem and not as_url(row.query):
                distinct.setdefault(search_key(row.query, setup.options), row)
                if len(distinct) == count:
                    break
        if not distinct:
            raise InputError("The list has no query to benchmark with. Nothing was sent.")
        self.rows = list(islice(cycle(distinct.values()), count if find_limit else len(distinct)))
        pages = max(endpoint.provider.pages(setup.options) for endpoint in setup.chain)
        self.max_requests = max_requests or REQUESTS_A_QUERY * pages * len(self.rows)

    def runs(self, out: Path, watcher: Watcher) -> Iterator[Run]:
        for endpoint in self.setup.chain:
            if self.find_limit:
                endpoint = replace(endpoint, policy=msgspec.structs.replace(endpoint.policy, explore=True))
            yield Run(
                replace(self.setup, chain=[endpoint], readers=[], direct=True),
                _Chosen(self.rows, f"Sending to {endpoint.name}."),
                out,
                watcher,
                variant=endpoint.name,
                dedup=not self.find_limit,
                max_requests=self.max_requests,
            )
