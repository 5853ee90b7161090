"""Flags that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from querymill.stages.errors import UsageError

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


def roles(columns: list[str] | None) -> dict[str, str]:
    found = {}
    for text in columns or ():
        role, equals, name = text.partition("=")
        if not equals:
            raise UsageError(f'--column {text}: write ROLE=NAME, as in --column "query={text}".')
        found[role.strip()] = name
    return found
