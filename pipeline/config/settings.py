"""The one record of a run's settings, checked before anything is opened or sent.

The command's flags and the Python API's keywords have the same names, and both end in `make_settings`. A
keyword is a search option, or says how the list is read, or overrides a key of the config, or is a switch
for this run alone.
"""

import math
import re
import time
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from hashlib import blake2b
from numbers import Integral
from pathlib import Path
from typing import Any, Literal, TypeAlias

import msgspec

from querymill.config.endpoints import Endpoint, make_endpoint, make_model, read_settings
from querymill.config.file import NO_BUDGET, Config, ConfigSource, check_config, config_path, read_config
from querymill.stages.errors import ConfigError, UsageError
from querymill.stages.options import OPTIONS, Options, check_each, checked_options, dated
from querymill.stages.pages.settings import DIRECT
from querymill.stages.records import Priority, check_priority
from querymill.stages.text import shown, suggestion

READING = ("columns", "format", "encoding", "delimiter", "header", "sheet", "templates", "each")
SWITCHES = ("limit", "retry_failed", "retry_empty", "repair", "dry_run", "snapshot")
CONFIG_KEYS = {
    "providers": "chain",
    "budget": "budget",
    "cache": "cache.enabled",
    "max_age": "cache.max_age",
    "keep_raw": "keep_raw",
    "priority": "priorities.default",
    "pages": "pages.top",
    "prefer": "pages.prefer",
    "cluster": "pages.cluster",
    "similar": "similar.enabled",
} | {name: f"search.{name}" for name in OPTIONS}
KEYWORDS = (*CONFIG_KEYS, *READING, *SWITCHES)

# What a Python caller is told if one of these is of another type. The config's own keys have their types.
_TYPES: dict[str, tuple[Any, str]] = {
    "each": (dict, 'a mapping, as in {"country": ["US", "DE"]}'),
    "columns": (dict, 'a mapping, as in {"query": "Topic"}'),
    "templates": (str | list | dict, "a text, a list of texts or a mapping"),
    **dict.fromkeys(("format", "encoding", "delimiter"), (str, "a text")),
    **dict.fromkeys(("header", "cache", *SWITCHES[1:]), (int, "True or False")),
}

Age: TypeAlias = float | str | timedelta  # seconds, or as in "6h"
Dollars: TypeAlias = float | Literal["none"]
SECRET = "[key]"  # stands for a value that must not be stored
_SECRET_WORD = "(key|token|secret|password|authorization|auth|cookie|credentials?|signature)"
_SECRET_NAME = re.compile(f"{_SECRET_WORD}$", re.IGNORECASE)
_SECRET_IN_URL = re.compile(f"://[^/]*@|[?&][^=&]*{_SECRET_WORD}=[^{{&]", re.IGNORECASE)


@dataclass(slots=True, kw_only=True)
class Settings:
    # What was asked for. All the rest follows from it.
    table: dict[str, Any]  # the config, as it is written
    config_path: Path | None
    keywords: dict[str, Any]
    began_at: float  # when the job was first run; dates given as ages count back from then

    config: Config  # with the keywords laid over it
    budget: float | None  # None if it is not given, so that a folder keeps its own; infinite for "none"
    options: Options
    priority: Priority
    reading: dict[str, Any]  # the keywords of `open_source`
    chain: list[Endpoint]  # the providers that search, in the order of fallback
    readers: list[Endpoint]  # those that read pages
    direct: bool  # pages are also read from their own sites
    model: Endpoint | None = None  # the language model that `ask` uses

    limit: int | None = None
    retry_failed: bool = False
    retry_empty: bool = False
    repair: bool = False
    dry_run: bool = False
    snapshot: bool = False  # nothing that was bought before `began_at` is taken from the cache
    resuming: bool = False  # they are those that a folder remembered

    @property
    def endpoints(self) -> list[Endpoint]:
        return self.chain + self.readers + ([self.model] if self.model else [])

    def require_keys(self) -> None:
        for endpoint in self.endpoints:
            if endpoint.missing_key:
                raise ConfigError(f"{endpoint.missing_key} Nothing was sent.")

    def require_prices(self, options: Options) -> None:
        for endpoint in self.chain + self.readers if self.config.budget is not None else ():
            if endpoint.price("", options) is None:
                raise ConfigError(
                    f"There is a budget, but the price of {endpoint.name} is not known. Nothing was sent. "
                    f"Set `cost` (USD a search) under [providers.{endpoint.name}]."
                )

    def without_secrets(self) -> str:
        """The config and options as JSON, for the table `runs`."""
        table = msgspec.to_builtins(self.config)
        table |= {"state": shown_url(self.config.state), "chain": [each.name for each in self.chain]}
        table |= {"search": msgspec.structs.asdict(self.options)}
        return msgspec.json.encode(self.masked(table)).decode()

    def masked(self, table: Mapping[str, Any], *, hashed: bool = False) -> dict[str, Any]:
        """Settings as they may be stored: in JSON's types, with `SECRET` for whatever may be one.

        With `hashed`, a few digits follow it, which show when the value has changed.
        """
        keys = [key.secret for each in self.endpoints for key in each.keys if len(key.secret or "") >= 8]

        def is_secret(name: str, value: Any) -> bool:
            if isinstance(value, list):
                return any(is_secret(name, item) for item in value)
            if isinstance(value, dict):
                return any(is_secret(*item) for item in value.items())
            if not isinstance(value, str) or value.startswith(SECRET):
                return False
            named = _SECRET_NAME.search(name) and not re.search(r"\{\w+\}", value)  # "Bearer {key}" is none
            return bool(named or _SECRET_IN_URL.search(value)) or any(str(key) in value for key in keys)

        def mask(name: str, value: Any) -> Any:
            if isinstance(value, dict):
                return {key: mask(key, inner) for key, inner in value.items()}
            if not is_secret(name, value):
                return value
            return (
                f"{SECRET} {blake2b(repr(value).encode(), digest_size=2).hexdigest()}" if hashed else SECRET
            )

        plain = msgspec.to_builtins(table, str_keys=True, enc_hook=str)
        return {name: mask(name, value) for name, value in plain.items()}


def shown_url(url: str) -> str:
    return re.sub("//.*@", "//", url).partition("?")[0]


def check_keywords(function: str, keywords: Iterable[str], known: Collection[str]) -> None:
    """Refuse a keyword that the function would not act on."""
    for name in keywords:
        if name not in known:
            raise ConfigError(
                f'{function} has no keyword "{name}"{suggestion(name, known)}. Nothing was sent.'
            )


def without_defaults(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords that were given: not None, and no switch that is off."""
    return {
        name: value
        for name, value in keywords.items()
        if value is not None and not (name in SWITCHES[1:] and value is False)
    }


def make_settings(config: ConfigSource = None, *, began_at: float | None = None, **keywords: Any) -> Settings:
    """Lay the keywords over the config and check them all."""
    check_keywords("querymill", keywords, KEYWORDS)
    keywords = {name: _plain(name, value) for name, value in without_defaults(keywords).items()}
    for name in keywords.keys() & _TYPES.keys():
        if not isinstance(keywords[name], _TYPES[name][0]):
            raise ConfigError(f"{name} must be {_TYPES[name][1]}, not {shown(keywords[name])}.")
    table, where = read_config(config)
    written = check_config(table, where)
    for name in written.search.keys() - OPTIONS.keys():
        hint = suggestion(name, OPTIONS)
        raise ConfigError(f'{where}: search: unknown key "{name}"{hint}. Nothing was sent.')
    overridden = _overridden(table, keywords)
    checked = check_config(overridden, "")
    began_at = time.time() if began_at is None else began_at
    today = datetime.fromtimestamp(began_at, UTC).date()
    chain, readers, direct = _endpoints(checked, where)
    try:
        billed_by_page = any(each.provider.billed_page for each in chain)
        options = checked_options(checked.search, today, billed_by_page=billed_by_page)
        priority = check_priority(checked.priorities.default)
    except ValueError as error:
        raise ConfigError(f"{error}. Nothing was sent.") from None
    settings = Settings(
        table=table,
        config_path=config_path(config),
        keywords=keywords,
        began_at=began_at,
        config=checked,
        budget=math.inf if overridden.get("budget") == NO_BUDGET else checked.budget,
        options=options,
        priority=priority,
        reading=_reading(keywords, checked, today),
        chain=chain,
        readers=readers,
        direct=direct,
        **{name: keywords[name] for name in SWITCHES if name in keywords},
    )
    settings.require_prices(options)
    return settings


def ask_settings(config: ConfigSource, model: str | None, keywords: Mapping[str, Any]) -> Settings:
    """The settings of `ask`, which neither searches nor reads pages, and so needs no provider's key."""
    settings = make_settings(config, providers=[], pages=0, **keywords)
    settings.readers, settings.direct = [], True
    if model is not None:
        settings.model = make_model(model, settings.config, str(settings.config_path or "config"))
    return settings


def _plain(name: str, value: Any) -> Any:
    """A keyword's value in the form that the config has, and that a folder can remember."""
    if name == "limit":
        if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < 1:
            raise UsageError(f"limit is {value!r}; it must be a whole number, 1 or more.")
        return int(value)
    if hasattr(value, "tolist"):  # numpy and pandas
        value = value.tolist()
    if name == "providers" and isinstance(value, str):
        return [value]
    if name == "budget" and value == math.inf:
        return NO_BUDGET
    if isinstance(value, timedelta):
        return value.total_seconds() if name == "max_age" else f"{value.days}d"
    if isinstance(value, Mapping):
        return {key: _plain("", inner) for key, inner in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        return [_plain("", item) for item in value]
    return value


def _overridden(table: dict[str, Any], keywords: dict[str, Any]) -> dict[str, Any]:
    table = dict(table)
    for name in keywords.keys() & CONFIG_KEYS.keys():
        section, _, key = CONFIG_KEYS[name].rpartition(".")
        if name != "cache" or not keywords[name]:  # `cache=True` leaves it to the config
            table |= (
                {section: {**table.get(section, {}), key: keywords[name]}}
                if section
                else {key: keywords[name]}
            )
    return table


def _reading(keywords: dict[str, Any], config: Config, today: date) -> dict[str, Any]:
    def with_dates(templates: Mapping[str, Any]) -> dict[str, Any]:
        return {name: dated(one, today) if isinstance(one, dict) else one for name, one in templates.items()}

    reading = {name: keywords[name] for name in READING if name in keywords}
    if isinstance(reading.get("templates"), dict):
        reading["templates"] = with_dates(reading["templates"])
    each = check_each(dated(reading.get("each", {}), today), keywords)
    return reading | {"each": each, "configured": with_dates(config.queries)}


def _endpoints(config: Config, where: str) -> tuple[list[Endpoint], list[Endpoint], bool]:
    """The providers that search, those that read pages, and whether pages are read directly too."""
    searches = {name: read_settings(name, config, where)[0].searches for name in config.providers}
    reader_names = config.pages.readers or [DIRECT, *(name for name in searches if not searches[name])]
    names = config.chain if config.chain is not None else [name for name in searches if searches[name]]
    chain = [make_endpoint(name, config, where) for name in dict.fromkeys(names)]
    readers = [
        make_endpoint(name, config, where, reads=True, searches_too=name in names)
        for name in reader_names
        if name != DIRECT
    ]
    return chain, readers, DIRECT in reader_names
