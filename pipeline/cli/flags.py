"""Flags that several commands share."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from querymill.stages.errors import UsageError
from querymill.stages.records import Options

Config = Annotated[
    Path | None, Option("-c", "--config", help="A TOML config file. Default: $QUERYMILL_CONFIG.")
]
Providers = Annotated[
    list[str] | None,
    Option(
        "-p", "--provider", metavar="NAME", help="A provider, or a table of the config. Repeat for fallbacks."
    ),
]
NumResults = Annotated[
    int | None, Option("-n", "--num-results", help="Hits for each query: 8, or 0 for the provider's default.")
]
Budget = Annotated[float | None, Option(metavar="USD", help="Spend no more than this.")]
Columns = Annotated[
    list[str] | None,
    Option(
        "--column",
        metavar="ROLE=NAME",
        help="Give a column a role: query, id, priority, tenant or an option.",
    ),
]
Include = Annotated[
    list[str] | None, Option("--include-domain", metavar="DOMAIN", help="Only hits from here.")
]
Exclude = Annotated[
    list[str] | None, Option("--exclude-domain", "--avoid", metavar="DOMAIN", help="No hits from here.")
]
Prefer = Annotated[Literal["cost", "speed"] | None, Option(help="How to order the page readers.")]
NoCache = Annotated[bool, Option("--no-cache", help="Neither read nor write the cache.")]
Yes = Annotated[bool, Option("-y", "--yes", help="Do not ask before spending.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object on stdout.")]


# The config key that a command's parameter overrides. A search option overrides its namesake in [search].
_KEYS = {
    "provider": "chain",
    "budget": "budget",
    "keep_raw": "keep_raw",
    "priority": "priorities.default",
    "pages": "pages.top",
    "prefer": "pages.prefer",
    "cluster": "pages.cluster",
    "similar": "similar.enabled",
} | {name: f"search.{name}" for name in Options.__struct_fields__}
_OF_READING = ("format", "encoding", "delimiter", "header", "sheet")


def overrides(given: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a command's parameters that change the config, as `make_setup` takes them."""
    found = {_KEYS[name]: value for name, value in given.items() if name in _KEYS and value is not False}
    return found | ({"cache.enabled": False} if given.get("no_cache") else {})


def reading(given: Mapping[str, Any]) -> dict[str, Any]:
    """Those that say how the list is read, as `open_source` takes them."""
    return {name: given.get(name) for name in _OF_READING} | {"columns": _roles(given["column"])}


def _roles(columns: list[str] | None) -> dict[str, str]:
    found = {}
    for text in columns or ():
        role, equals, name = text.partition("=")
        if not equals:
            raise UsageError(f'--column {text}: write ROLE=NAME, as in --column "query={text}".')
        found[role.strip()] = name
    return found
