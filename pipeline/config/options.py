"""What a column can stand for, and the checks on the values that users give for each."""

import re
from collections.abc import Callable, Iterable, Mapping
from datetime import date, datetime

from querymill.config.countries import country_code
from querymill.stages.errors import InputError
from querymill.stages.records import PRIORITY_NAMES, Options, Priority
from querymill.stages.text import printable
from querymill.stages.urls import site_filter

ROLES: tuple[str, ...] = ("query", "id", "priority", "tenant", *Options.__struct_fields__)
MAX_RESULTS = 10_000

_WHOLE = re.compile(r"([0-9]{1,9})([.,]0{1,2})?")  # spreadsheets and pandas write 8 as 8.0
_DATE = re.compile(r"([0-9]{4})([-/.])([0-9]{1,2})\2([0-9]{1,2})([T ][0-9][0-9:.+Z -]*)?")


def check_option(name: str, value: object) -> object:
    """Turn a user's value for a field of `Options` into its checked form, or raise ValueError."""
    if name not in _CHECKS:
        raise ValueError(f"{shown(name)} is not a search option (there are: {', '.join(_CHECKS)})")
    check, expected = _CHECKS[name]
    try:
        return check(value.strip() if isinstance(value, str) else value)
    except ValueError:
        raise ValueError(f"{name} must be {expected}, not {shown(value)}") from None


def check_each(each: Mapping[str, object], given: Mapping[str, object] = {}) -> dict[str, list[object]]:
    """The distinct checked values of each option. One that is also `given` for the whole run is refused."""
    checked = {}
    for name, values in each.items():
        if name in _CHECKS and given.get(name) not in (None, [], ()):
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
    """ "US,DE" is two values. Where a value may have commas, as "Austin, Texas" does, it is one."""
    try:
        return [check_option(name, value)]
    except ValueError:
        if name == "location" or not isinstance(value, str):
            raise
        return [check_option(name, part) for part in value.split(",") if part.strip()] or [
            check_option(name, value)
        ]


def check_priority(value: object) -> Priority:
    """Return the priority that a user's word stands for, or raise ValueError."""
    if found := PRIORITY_NAMES.get(str(value).strip().lower()):
        return found
    raise ValueError(f"priority must be interactive, normal or bulk, not {shown(value)}")


def shown(value: object) -> str:
    """Quote the start of a user's value for a message."""
    text = printable(str(value)[:61])
    return f'"{text[:60]}…"' if len(text) > 60 else f'"{text}"'


def _count(value: object) -> int:
    if (whole := _WHOLE.fullmatch(str(value))) and int(whole[1]) <= MAX_RESULTS:
        return int(whole[1])
    raise ValueError


def _matching(pattern: str, value: object) -> str:
    if value is None or value == "":
        return ""
    if isinstance(value, str) and re.fullmatch(pattern, value):
        return value
    raise ValueError


def _country(value: object) -> str:
    if isinstance(value, str) and len(value) > 2:
        return country_code(value)
    code = _matching("[A-Za-z]{2}", value).upper()
    return "GB" if code == "UK" else code


def _language(value: object) -> str:
    return _matching("[A-Za-z]{2,3}([-_][A-Za-z0-9]{1,8}){0,4}", value).lower().replace("_", "-")


def _device(value: object) -> str:
    return _matching("(?i)desktop|mobile|tablet", value).lower()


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


_CHECKS: dict[str, tuple[Callable[[object], object], str]] = {
    "num_results": (_count, f"a whole number from 0 to {MAX_RESULTS}"),
    "type": (lambda value: _matching("[A-Za-z0-9_.-]{1,64}", value), "one word such as auto"),
    "country": (_country, "a code or a name such as DE or Germany"),
    "language": (_language, "a code such as de or pt-br"),
    "include_domains": (_domains, "a list of domains such as a.org, b.com/blog"),
    "exclude_domains": (_domains, "a list of domains such as a.org, b.com/blog"),
    "start_date": (_day, "a date written as YYYY-MM-DD"),
    "end_date": (_day, "a date written as YYYY-MM-DD"),
    "location": (lambda value: _matching(r"[^\0-\x1f\x7f]{1,200}", value), "a place such as Austin, Texas"),
    "device": (_device, "desktop, mobile or tablet"),
    "stop_at": (_domains, "a list of domains such as a.org, b.com"),
}
