"""Run large lists of search queries at a provider's real rate limit.

The names in `__all__` are the public API. Everything else is internal and may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from querymill.api.analysis import report, sql
    from querymill.api.client import Client
    from querymill.api.results import Result
    from querymill.api.running import RunResult, arun, ask, resume, run
    from querymill.api.streaming import stream
    from querymill.bench.figures import Scores
    from querymill.bench.runner import benchmark
    from querymill.runs.export import export
    from querymill.runs.plan import Plan
    from querymill.runs.quota import quota
    from querymill.runs.status import Status, status
    from querymill.runs.summary import Summary
    from querymill.stages.approval import Action
    from querymill.stages.errors import (
        ConfigError,
        DeadlineExceeded,
        InputError,
        QuerymillError,
        Refused,
        SearchDeferred,
        SearchError,
        SearchFailed,
        StorageError,
        UsageError,
    )
    from querymill.stages.records import Feature, Hit, Page
    from querymill.stages.research import Research

__all__ = [
    "Action",
    "Client",
    "ConfigError",
    "DeadlineExceeded",
    "Feature",
    "Hit",
    "InputError",
    "Page",
    "Plan",
    "QuerymillError",
    "Refused",
    "Research",
    "Result",
    "RunResult",
    "Scores",
    "SearchDeferred",
    "SearchError",
    "SearchFailed",
    "Status",
    "StorageError",
    "Summary",
    "UsageError",
    "arun",
    "ask",
    "benchmark",
    "export",
    "quota",
    "report",
    "resume",
    "run",
    "sql",
    "status",
    "stream",
]

_MODULES = {
    "Action": "stages.approval",
    "Client": "api.client",
    "Feature": "stages.records",
    "Hit": "stages.records",
    "Page": "stages.records",
    "Plan": "runs.plan",
    "Research": "stages.research",
    "Result": "api.results",
    "RunResult": "api.running",
    "Scores": "bench.figures",
    "Status": "runs.status",
    "Summary": "runs.summary",
    "arun": "api.running",
    "ask": "api.running",
    "benchmark": "bench.runner",
    "export": "runs.export",
    "quota": "runs.quota",
    "report": "api.analysis",
    "resume": "api.running",
    "run": "api.running",
    "sql": "api.analysis",
    "status": "runs.status",
    "stream": "api.streaming",
}

if not TYPE_CHECKING:

    def __getattr__(name):
        """Import on first use, so that `querymill --help` does not pay for pyarrow and DuckDB."""
        if name not in __all__:
            raise AttributeError(f"module 'querymill' has no attribute {name!r}")
        return getattr(import_module(f"querymill.{_MODULES.get(name, 'stages.errors')}"), name)

    def __dir__():
        return __all__
