"""Run large lists of search queries at a provider's real rate limit.

The names in `__all__` are the public API. Everything else is internal and may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from querymill.api.client import Client
    from querymill.api.results import Result
    from querymill.api.running import RunResult, arun, run
    from querymill.api.streaming import stream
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
    from querymill.stages.records import Hit, Page
    from querymill.stages.research import Research

__all__ = [
    "Action",
    "Client",
    "ConfigError",
    "DeadlineExceeded",
    "Hit",
    "InputError",
    "Page",
    "QuerymillError",
    "Refused",
    "Research",
    "Result",
    "RunResult",
    "SearchDeferred",
    "SearchError",
    "SearchFailed",
    "StorageError",
    "Summary",
    "UsageError",
    "arun",
    "run",
    "stream",
]

_MODULES = {
    "Action": "stages.approval",
    "Client": "api.client",
    "Hit": "stages.records",
    "Page": "stages.records",
    "Research": "stages.research",
    "Result": "api.results",
    "RunResult": "api.running",
    "Summary": "runs.summary",
    "arun": "api.running",
    "run": "api.running",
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
