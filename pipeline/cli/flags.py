"""Flags that several commands share."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from querymill.config.options import check_each, shown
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
Queries = Annotated[
    list[str] | None,
    Option(
        "--query",
        metavar="[NAME=]TEMPLATE",
        help='Make the query of columns: "{Company} official site". Repeat for several searches a row.',
    ),
]
Each = Annotated[
    list[str] | None,
    Option("--each", metavar="ROLE=VALUE", help="Search once for each value of an option. Repeat it."),
]
Format = Annotated[str | None, Option(help="The file's format, if it cannot be told.")]
Encoding = Annotated[str | None, Option(help="The file's encoding, if it cannot be told.")]
Delimiter = Annotated[str | None, Option(help="The file's separator, if it cannot be told.")]
Header = Annotated[bool | None, Option(help="Whether the first row names the columns.")]
Sheet = Annotated[str | None, Option(help="The workbook's sheet.")]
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
    columns = {}
    for role, names in _by_role("--column", given.get("column"), "query=Topic").items():
        if len(set(names)) > 1:
            advice = "To search for several, give a --query for each." if role == "query" else "Choose one."
            raise UsageError(f"--column {role} is given as {' and '.join(map(shown, names))}. {advice}")
        columns[role] = names[0]
    each = check_each(_by_role("--each", given.get("each"), "country=DE"), given)
    asked = {"columns": columns, "templates": given.get("query"), "each": each}
    return {name: given.get(name) for name in _OF_READING} | asked


def _by_role(flag: str, texts: list[str] | None, example: str) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for text in texts or ():
        role, equals, value = text.partition("=")
        if not equals:
            form = "ROLE=NAME" if flag == "--column" else "ROLE=VALUE"
            raise UsageError(f"{flag} {shown(text)}: write {form}, as in {flag} {example}.")
        found.setdefault(role.strip().replace("-", "_"), []).append(value)
    return found
