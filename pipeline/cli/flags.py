"""The flags that commands share, in groups.

A shared flag is named as the Python keyword that it stands for. A command takes groups of them with
`@flags.shared(...)`, and gets those that were given as `**keywords`, ready for `make_settings`.
"""

import inspect
import shlex
from collections.abc import Callable, Mapping
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal, get_origin

from typer import BadParameter, Option

from querymill.stages.errors import UsageError
from querymill.stages.options import OPTIONS
from querymill.stages.text import shown

LIST, SEARCH, MONEY, RESUMING, ADVANCED = "The list", "The search", "Money", "Resuming", "Advanced"


def _flag(kind: Any, group: str | None, *names: str, help: str, **more: Any) -> Any:
    return Annotated[kind | None, Option(*names, help=help, rich_help_panel=group, **more)]


def _repeatable(kind: Any) -> Any:
    """Every search option is parsed as a list, or the last of several values would silently win."""
    return kind if get_origin(kind) is list else list[kind]


Config = Annotated[
    Path | None,
    Option("-c", "--config", metavar="FILE", help="A TOML config file. Default: $QUERYMILL_CONFIG."),
]
Yes = Annotated[bool, Option("-y", "--yes", help="Do not ask before spending.", rich_help_panel=MONEY)]
Json = Annotated[bool, Option("--json", help="Print one JSON object on stdout.")]

OF_THE_LIST = {
    "templates": _flag(
        list[str],
        LIST,
        "--query",
        metavar="[NAME=]TEMPLATE",
        help='Make the query from columns: "{Company} official site". Repeat for several searches a row.',
    ),
    "each": _flag(
        list[str],
        LIST,
        "--each",
        metavar="OPTION=VALUES",
        help="Search every row once for each value of a search option: country=US,DE.",
    ),
    "columns": _flag(
        list[str],
        LIST,
        "--column",
        metavar="ROLE=NAME",
        help="Say what a column holds: query, id, priority, tenant or a search option, as in country=Market.",
    ),
    "sheet": _flag(str, LIST, metavar="NAME", help="The workbook's sheet."),
    "header": _flag(bool, LIST, help="Whether the first row names the columns, if that cannot be told."),
    "format": _flag(str, LIST, metavar="NAME", help="The file's format, if it cannot be told."),
    "encoding": _flag(str, LIST, metavar="NAME", help="The file's encoding, if it cannot be told."),
    "delimiter": _flag(str, LIST, metavar="CHAR", help="What separates the cells, if it cannot be told."),
}
OF_THE_SEARCH = {
    "providers": _flag(
        list[str],
        SEARCH,
        "-p",
        "--provider",
        metavar="NAME",
        help="A provider that `querymill providers` lists, or a table of the config. Repeat for several.",
    )
} | {
    name: _flag(_repeatable(option.given_as), SEARCH, *option.flags, metavar=option.metavar, help=option.help)
    for name, option in OPTIONS.items()
}
OF_MONEY = {
    "budget": _flag(
        str,
        MONEY,
        metavar="USD|none",
        help="The most to spend. A run folder keeps it, for all that it buys.",
    ),
    "dry_run": _flag(bool, MONEY, "--dry-run", help="Show the plan and its cost, and send nothing."),
    "limit": _flag(
        int, MONEY, min=1, metavar="N", help="A trial of the first N rows, which the full run reuses."
    ),
    "max_age": _flag(str, MONEY, metavar="AGE", help="Take nothing older from the cache: 30m, 6h, 2d."),
    "no_cache": _flag(bool, MONEY, "--no-cache", help="Neither read nor write the cache."),
}
OF_RESUMING = {
    "snapshot": _flag(
        bool,
        RESUMING,
        "--snapshot",
        help="For a job that comes back: run into DIR/YYYY-MM-DD (UTC), with fresh answers.",
    ),
    "retry_failed": _flag(bool, RESUMING, "--retry-failed", help="Try again whatever failed."),
    "retry_empty": _flag(bool, RESUMING, "--retry-empty", help="Buy empty answers again."),
    "repair": _flag(bool, RESUMING, "--repair", help="Set damaged files aside, and redo their searches."),
}
OF_THE_REST = {
    "pages": _flag(int, SEARCH, metavar="N", help="Also read the pages of each search's top N hits."),
    "prefer": _flag(Literal["cost", "speed"], ADVANCED, help="How to order the page readers."),
    "cluster": _flag(str, ADVANCED, metavar="ADDRESS", help="Read pages on this Dask cluster."),
    "similar": _flag(bool, ADVANCED, "--similar", help="Also merge searches that mean the same."),
    "priority": _flag(str, ADVANCED, metavar="NAME", help="interactive, normal or bulk, for rows with none."),
    "keep_raw": _flag(bool, ADVANCED, "--keep-raw", help="Store the providers' replies too."),
}
_ALL = OF_THE_LIST | OF_THE_SEARCH | OF_MONEY | OF_RESUMING | OF_THE_REST


def shared(*wanted: str | Mapping[str, Any]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command whole groups of flags, or single ones by name, in place of its `**keywords`."""
    names = [name for each in wanted for name in ([each] if isinstance(each, str) else each)]

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def with_flags(**given: Any) -> None:
            keywords = as_keywords({name: given.pop(name) for name in names})
            command(**given, **keywords)

        *own, _ = inspect.signature(command).parameters.values()
        kind = inspect.Parameter.KEYWORD_ONLY
        added = [inspect.Parameter(name, kind, default=None, annotation=_ALL[name]) for name in names]
        vars(with_flags)["__signature__"] = inspect.Signature([*own, *added])  # typer reads its flags there
        return with_flags

    return decorate


def as_keywords(given: dict[str, Any]) -> dict[str, Any]:
    keywords = {name: value for name, value in given.items() if value is not None}
    for name in keywords.keys() & OPTIONS.keys():
        if get_origin(OPTIONS[name].given_as) is not list:
            keywords[name] = _one_value(name, keywords[name])
    if "providers" in keywords:
        keywords["providers"] = [name.strip() for names in keywords["providers"] for name in names.split(",")]
    if keywords.pop("no_cache", False):
        keywords["cache"] = False
    if "budget" in keywords:
        keywords["budget"] = _dollars(keywords["budget"])
    if "each" in keywords:
        keywords["each"] = _pairs("--each", keywords["each"], "OPTION=VALUES", "country=US,DE")
    if "columns" in keywords:
        named = _pairs("--column", keywords["columns"], "ROLE=NAME", "query=Topic")
        keywords["columns"] = {role: _one_column(role, names) for role, names in named.items()}
    return keywords


def _one_value(name: str, values: list[object]) -> object:
    if len(set(values)) > 1:
        each = " ".join(f"--each {shlex.quote(f'{name}={value}')}" for value in values)
        raise UsageError(f"--{name.replace('_', '-')} takes one value. To search with each, write {each}")
    return values[0]


def _dollars(text: str) -> float | str:
    if text.strip().lower() == "none":
        return "none"
    try:
        if 0 <= (usd := float(text.strip().removeprefix("$"))) <= 1e12:
            return usd
    except ValueError:
        pass
    raise BadParameter(f"{shown(text)}. Give dollars, as in 2.50, or none.", param_hint="'--budget'")


def _pairs(flag: str, texts: list[str], form: str, example: str) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if not equals:
            raise UsageError(f"{flag} {shown(text)}: write {form}, as in {flag} {example}.")
        found.setdefault(name.strip().replace("-", "_"), []).append(value)
    return found


def _one_column(role: str, names: list[str]) -> str:
    if len(set(names)) > 1:
        advice = "To search for several, give a --query for each." if role == "query" else "Choose one."
        raise UsageError(f"--column {role} is given as {' and '.join(map(shown, names))}. {advice}")
    return names[0]
