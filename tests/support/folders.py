"""Run folders whose every row is known, written through the real journal or by a run in virtual time."""

import json
import math

from trio.testing import MockClock

from querymill.config.settings import make_settings
from querymill.runs.inputs import Inputs
from querymill.runs.progress import Watcher
from querymill.runs.run import Run
from querymill.sinks import sql
from querymill.sinks.folder import database
from querymill.sinks.folder.duckdb_file import build_database
from querymill.sinks.folder.parts import convert_all
from querymill.sinks.folder.schema import RunRow
from querymill.sinks.folder.writer import open_folder
from querymill.sources import open_source
from querymill.stages.identity import search_key
from querymill.stages.records import Answer, Attempt, Failure, Feature, Hit, Options, Outcome, Query, Row
from querymill.stages.sqlite import Scratch
from querymill.stages.urls import canonical
from support.virtual import settings

START = 1_800_000_000  # 2027-01-15 08:00:00 UTC
DAY = 86400


class _Timer(Watcher):
    def __init__(self, clock, stop_at, before_stop):
        self.clock, self.stop_at, self.before_stop, self.run = clock, stop_at, before_stop, None

    def progress(self, tally):
        now = self.clock.current_time()
        assert now < 40 * 86400, "the run does not end"
        if now >= self.stop_at and not self.run.interrupted:
            if self.before_stop:
                self.before_stop()
            self.run.interrupt()
        self.progress_every_s = 600 if now >= self.stop_at else min(600, self.stop_at - now)


def virtual_run(path, rows, providers, *, stop_at=math.inf, before_stop=None, keywords=None, **config):
    """Run into a folder against `virtual.Providers`, and return the Summary. Call it from a plain test.

    The clock starts at 0 and jumps. `stop_at` is the time of a Ctrl-C; `config` is as for `virtual.settings`,
    and `keywords` as for `querymill.run`.
    """
    timer = _Timer(clock := MockClock(autojump_threshold=0), stop_at, before_stop)
    setup = make_settings(settings(providers, **config), **keywords or {})
    with open_source(rows) as source:
        timer.run = Run(setup, source, path, timer, transport=providers, clock=clock)
        return timer.run.execute()


def select(path, statement):
    with database.connect(path) as db:
        return db.execute(statement).fetchall()


def analysis(path, name, other=None, **parameters):
    with sql.select(path, name, parameters, other) as rows:
        return database.records(rows)


def columns(rows, names):
    return [tuple(each[name] for name in names.split()) for each in rows]


def row(query_id, text, result, provider="a", source="provider", cost=0.0, price=0.0, tenant=None):
    """`result` is a Failure, or the hits as "host/path" words."""
    if not isinstance(result, Failure):
        urls = [f"https://{word}" for word in result.split()]
        hits = [Hit(rank, url, *canonical(url)) for rank, url in enumerate(urls, 1)]
        result = Answer(provider, text, hits, price_usd=price)
    query = Query(query_id, text, Options(), key=text.lower(), id=query_id, tenant=tenant)
    return Outcome(query, result, source, provider, cost_usd=cost)


def search(text, result, day=0, *, source="provider", provider="a", features=(), **options):
    """A row with real identities, fetched on that day. Each "-" among the hits is one that was dropped.

    A feature is a kind, a title and a "host/path". With no `result`, `write_snapshot` leaves the row pending.
    """
    query_id = " ".join([text, *map(str, options.values())])
    query = Query(query_id, text, Options(**options), search_key(text, Options(**options)))
    if isinstance(result, str):
        kept = [(n, f"https://{word}") for n, word in enumerate(result.split(), 1) if word != "-"]
        hits = [Hit(rank, url, *canonical(url), position=n) for rank, (n, url) in enumerate(kept, 1)]
        result = Answer(provider, text, hits, fetched_at=START + day * DAY)
        for kind, title, word in features:
            url = word and f"https://{word}"
            result.features.append(Feature(kind, 1, title, None, url, url and canonical(url)[1]))
    return Outcome(query, result, source, provider)


def write_snapshot(path, day, rows, attempts=()):
    """A folder that was run on that day, with its list of `search` rows, and no results.duckdb."""
    with open_folder(path) as folder, Scratch(folder.scratch / "index") as scratch:
        inputs, queries = Inputs(folder, scratch), [each.query for each in rows]
        listed = [Row(query.text, number=n) for n, query in enumerate(queries, 1)]
        inputs.add(listed, [query.query_id for query in queries])
        inputs.commit()
    finished = [each for each in rows if each.result is not None]
    return write_run(path, finished, attempts, run_id=path.name, at=day * DAY, built=False)


def attempt(at, query_ids, outcome="ok", provider="a", cost=0.0, latency=10.0, **more):
    fields = {
        "purpose": "search",
        "key_label": "KEY",
        "account": f"account of {provider}",
        "waited_ms": 4.0,
        "weight": 1,
        "possibly_billed": outcome == "timeout",
        "http_status": {"ok": 200, "rate_limited": 429, "server": 500}.get(outcome),
        "pace": 5.0,
    }
    return Attempt(
        attempt_id=f"{provider}-{at}",
        query_ids=query_ids.split(),
        provider=provider,
        started_at=START + at,
        cost_usd=cost,
        outcome=outcome,
        latency_ms=latency,
        **fields | more,
    )


def write_run(path, rows=(), attempts=(), *, ended=True, pending=0, run_id="first", at=0, built=True):
    """Add a run to the folder. One that has not `ended` is left as a killed run leaves it."""
    with open_folder(path) as folder:
        folder.record_run(run := RunRow(run_id, START + at, version="1"))
        journal = folder.open_journal(run_id)
        for each in attempts:
            journal.write("sent", [each])
            journal.write("attempts", [each])
        journal.write_outcomes(rows, START + at)
        journal.close()
        if ended:
            convert_all(path)
            run.ended_at, run.summary = run.started_at, json.dumps({"queries_pending": pending})
            folder.record_run(run)
            if built:
                build_database(path)
    return path


def known_run(path):
    """Seven finished rows and a pending one, with a 429, a fallback, a batch, a timeout and a page."""
    rows = [
        row("1", "ash", "x.org/1 docs.x.org/2 y.org/1", cost=0.01, tenant="acme"),
        row("2", "Ash", "x.org/1 docs.x.org/2 y.org/1", source="duplicate", price=0.01),
        row("3", "elm", "y.org/2 www.x.org/3", provider="b", cost=0.05, tenant="acme"),
        row("4", "oak", "", cost=0.01),
        row("5", "yew", "notx.org/1", cost=0.01, tenant="zed"),
        row("6", "fir", "y.org/3", source="cache", price=0.02),
        row("7", "box", Failure("server", "HTTP 500: down")),
    ]
    attempts = [
        attempt(0.0, "1", "rate_limited", message="slow down", latency=1),
        attempt(0.5, "1", cost=0.01, latency=100),
        attempt(0.6, "3", "server", message="HTTP 500: oops"),
        attempt(1.0, "3", provider="b", cost=0.05, latency=700),
        attempt(1.2, "4 5", cost=0.02, latency=200, pace=7.0),
        attempt(2.1, "7", "server", message="HTTP 500: down"),
        attempt(2.2, "7", "server", message="HTTP 500: down"),
        attempt(2.3, "8", "timeout", cost=0.01, message="no reply"),
        attempt(2.4, "", provider="b", purpose="page", cost=0.001, latency=50),
    ]
    return write_run(path, rows, attempts, pending=1)
