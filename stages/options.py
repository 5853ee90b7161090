"""The search options, each declared once as a field of `Options`.

The command's flag, the Python keyword, the key under `[search]`, the role that a column can have, the MCP
parameter, the warning from a provider that lacks the option and the stored column all derive from that
field. To add an option, add a field at the end, then name it in `honours` of each adapter that sends it.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Annotated, Any, Literal, get_type_hints

from msgspec import Struct
from msgspec.structs import replace

from querymill.stages.countries import country_code
from querymill.stages.errors import InputError
from querymill.stages.text import printable, shown
from querymill.stages.urls import site_filter

MAX_RESULTS = 10_000

_WHOLE = re.compile(r"([0-9]{1,9})([.,]0{1,2})?")  # spreadsheets and pandas write 8 as 8.0
_DATE = re.compile(r"([0-9]{4})([-/.])([0-9]{1,2})\2([0-9]{1,2})([T ][0-9][0-9:.+Z -]*)?")
_AGE = re.compile(r"\s*([0-9]{1,4}) ?([dw])\s*", re.IGNORECASE)


@dataclass(frozen=True)
class Option:
    """What is declared of one search option."""

    help: str
    check: Callable[[object], object]  # gives the value in its one standard form, or raises ValueError
    expected: str  # completes "NAME must be …"
    metavar: str = "TEXT"
    given_as: Any = str  # the type of the flag and the MCP parameter
    flags: tuple[str, ...] = ()  # where the flag is not just the name
    in_key: bool = False  # text by which analyses tell two searches for the same words apart
    # With a provider that lacks it, it is ignored, or we filter the hits, or we do all that it asks.
    otherwise: Literal["ignored", "filtered", "done"] = "ignored"


def _count(value: object) -> int:
    if (whole := _WHOLE.fullmatch(str(value))) and int(whole[1]) <= MAX_RESULTS:
        return int(whole[1])
    raise ValueError


def _text(pattern: str, tidy: Callable[[str], str] = str) -> Callable[[object], str]:
    def check(value: object) -> str:
        if value is None or value == "":
            return ""
        if isinstance(value, str) and re.fullmatch(pattern, value):
            return tidy(value)
        raise ValueError

    return check


def _country(text: str) -> str:
    return text.upper().replace("UK", "GB") if re.fullmatch("[A-Za-z]{2}", text) else country_code(text)


def _domains(value: object) -> tuple[str, ...]:
    items = [value] if isinstance(value, str) else value or []
    if not isinstance(items, list | tuple | set | frozenset) or not all(isinstance(i, str) for i in items):
        raise ValueError
    # Brackets and quotes come from lists that were written into a cell as JSON or by Python.
    words = [word for item in items for word in re.findall(r"""[^\s,;|\[\]"']+""", item)]
    domains = {domain for word in words if (domain := site_filter(word))}
    if not all(map(site_filter, words)) or any(re.match(r"(\w+://)?[^/]*@", word) for word in words):
        raise ValueError
    return tuple(sorted(domains))


def _day(value: object) -> date | None:
    if value is None or value == "":
        return None
    if isinstance(value, date):
        return value.date() if isinstance(value, datetime) else value
    if parts := _DATE.fullmatch(str(value)):
        return date(int(parts[1]), int(parts[3]), int(parts[4]))
    raise ValueError


def _domains_option(help: str, flag: str, otherwise: Literal["filtered", "done"]) -> Option:
    expected = "a list of domains such as a.org, b.com/blog"
    return Option(help, _domains, expected, "DOMAIN", list[str], (flag,), otherwise=otherwise)


def _date_option(help: str) -> Option:
    expected = "a date written as YYYY-MM-DD (or, outside the list, an age such as 7d or 2w)"
    return Option(f"{help}: YYYY-MM-DD, or an age such as 7d.", _day, expected, "DATE")


class Options(Struct, frozen=True, omit_defaults=True):
    """What a search asks for besides its words. An empty value leaves the choice to the provider.

    Search keys hash the fields that are set, in this order. So the order and the defaults never change.
    """

    num_results: Annotated[
        int,
        Option(
            "Hits to keep for each search: 8, or the whole of a paid page. 0 leaves it to the provider.",
            _count,
            f"a whole number from 0 to {MAX_RESULTS}",
            "N",
            int,
            ("-n", "--num-results"),
            otherwise="done",
        ),
    ] = 8
    type: Annotated[
        str,
        Option("The provider's own kind of search.", _text("[A-Za-z0-9_.-]{1,64}"), "one word such as auto"),
    ] = ""
    country: Annotated[  # ISO 3166-1 alpha-2, upper case
        str,
        Option(
            "The country to search from, by its code or name.",
            _text("(?s).+", _country),
            "a code or a name such as DE or Germany",
            in_key=True,
        ),
    ] = ""
    language: Annotated[  # BCP 47, lower case
        str,
        Option(
            "The language of the hits, by its code.",
            _text("[A-Za-z]{2,3}([-_][A-Za-z0-9]{1,8}){0,4}", lambda text: text.lower().replace("_", "-")),
            "a code such as de or pt-br",
            "CODE",
            in_key=True,
        ),
    ] = ""
    include_domains: Annotated[
        tuple[str, ...], _domains_option("Only hits from these domains.", "--include-domain", "filtered")
    ] = ()
    exclude_domains: Annotated[
        tuple[str, ...], _domains_option("No hits from these domains.", "--exclude-domain", "filtered")
    ] = ()
    start_date: Annotated[date | None, _date_option("Published on or after")] = None
    end_date: Annotated[date | None, _date_option("Published on or before")] = None
    location: Annotated[
        str,
        Option(
            "The city or region to search from.",
            _text(r"[^\0-\x1f\x7f]{1,200}"),
            "a place such as Austin, Texas",
            "PLACE",
            in_key=True,
        ),
    ] = ""
    device: Annotated[
        str,
        Option(
            "The device to search from: desktop, mobile or tablet.",
            _text("(?i)desktop|mobile|tablet", str.lower),
            "desktop, mobile or tablet",
            in_key=True,
        ),
    ] = ""
    stop_at: Annotated[
        tuple[str, ...],
        _domains_option("Buy no further page once these domains are all found.", "--stop-at", "done"),
    ] = ()
    # No option of the user's, but what the lack of `num_results` means where a provider bills by the page.
    whole_page: bool = False


OPTIONS: dict[str, Option] = {
    name: hint.__metadata__[0]
    for name, hint in get_type_hints(Options, include_extras=True).items()
    if name != "whole_page"
}
KEY_OPTIONS = tuple(name for name, option in OPTIONS.items() if option.in_key)
ROLES = ("query", "id", "priority", "tenant", *OPTIONS)  # what a column of the list can stand for


def not_honoured(options: Options, honours: Collection[str]) -> Iterator[str]:
    """What is lost with a provider that sends only `honours`, in words that follow the provider's name."""
    for name, option in OPTIONS.items():
        if name in honours or not (value := getattr(options, name)):
            continue
        if name == "type":  # every provider has a kind of search of its own, which "auto" asks for
            if value != "auto":
                yield f'has no type "{value}"; it is ignored'
        elif option.otherwise == "ignored":
            yield f"has no {name} option; it is ignored"
        elif option.otherwise == "filtered":
            yield f"has no {name} option; its hits are filtered, so there may be fewer"


def check_option(name: str, value: object) -> object:
    """Turn a user's value for a field of `Options` into its checked form, or raise ValueError."""
    if not (option := OPTIONS.get(name)):
        raise ValueError(f"{shown(name)} is not a search option (there are: {', '.join(OPTIONS)})")
    try:
        return option.check(value.strip() if isinstance(value, str) else value)
    except ValueError:
        several = (
            f" (for several values there is --each {name})" if option.in_key and "," in str(value) else ""
        )
        raise ValueError(f"{name} must be {option.expected}, not {shown(value)}{several}") from None


def checked_options(values: Mapping[str, Any], today: date, *, billed_by_page: bool = False) -> Options:
    """The options that a user's values stand for. Those that are None were not given. Raises ValueError."""
    given = {name: value for name, value in dated(values, today).items() if value is not None}
    default = Options(whole_page=billed_by_page and "num_results" not in given)
    options = replace(default, **{name: check_option(name, value) for name, value in given.items()})
    if options.start_date and options.end_date and options.start_date > options.end_date:
        raise ValueError(f"start_date {options.start_date} is after end_date {options.end_date}")
    return options


def dated(values: Mapping[str, Any], today: date) -> dict[str, Any]:
    """The same values, with each date that is given as an age ("7d", "2w") counted back from `today`."""

    def day(value: object) -> object:
        if isinstance(value, list | tuple):  # the values of `each`
            return list(map(day, value))
        if isinstance(value, str) and "," in value:
            return ",".join(str(day(part)) for part in value.split(","))
        if isinstance(value, str) and (age := _AGE.fullmatch(value)):
            return today - timedelta(days=int(age[1]) * (7 if age[2] in "wW" else 1))
        return value

    dates = [name for name in values if name in OPTIONS and OPTIONS[name].check is _day]
    return {**values, **{name: day(values[name]) for name in dates}}


def check_each(each: Mapping[str, object], given: Mapping[str, object] = {}) -> dict[str, list[object]]:
    """The distinct checked values of each option. One that is also `given` for the whole run is refused."""
    checked = {}
    for name, values in each.items():
        if name in OPTIONS and given.get(name) not in (None, [], ()):
            raise InputError(f"--each {name}: the {name} is also set for the whole run. Leave one out.")
        some = list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
        if not some or any(value is None or not str(value).strip() for value in some):
            raise InputError(f"--each {printable(name)}: a value is missing.")
        try:
            checked[name] = list(dict.fromkeys(one for value in some for one in _several(name, value)))
        except ValueError as error:
            raise InputError(f"--each: {error}.") from None
    return checked


def _several(name: str, value: object) -> list[object]:
    """Take "US,DE" as two values. Where a value may have commas, as "Austin, Texas" does, it is one."""
    try:
        return [check_option(name, value)]
    except ValueError:
        if name == "location" or not isinstance(value, str) or not value.replace(",", "").strip():
            raise
        return [check_option(name, part) for part in value.split(",") if part.strip()]
