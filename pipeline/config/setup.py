"""Everything that a pipeline needs to know, checked before anything is opened or sent."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from querymill.config.endpoints import Endpoint, make_endpoint, read_settings
from querymill.config.file import ConfigSource, load_config, suggestion
from querymill.config.options import check_option, check_priority
from querymill.config.tables import Config
from querymill.stages.errors import ConfigError
from querymill.stages.fetch.exchange import redact
from querymill.stages.pages.settings import DIRECT
from querymill.stages.records import Options, Priority


@dataclass(slots=True)
class Setup:
    config: Config
    options: Options
    priority: Priority
    chain: list[Endpoint]
    readers: list[Endpoint]
    direct: bool

    @property
    def endpoints(self) -> list[Endpoint]:
        return self.chain + self.readers

    def require_keys(self) -> None:
        for endpoint in self.endpoints:
            if endpoint.missing_key:
                raise ConfigError(f"{endpoint.missing_key} Nothing was sent.")

    def require_prices(self, options: Options) -> None:
        for endpoint in self.endpoints if self.config.budget is not None else ():
            if endpoint.price("", options) is None:
                raise ConfigError(
                    f"There is a budget, but the price of {endpoint.name} is not known. Nothing was sent. "
                    f"Set `cost` (USD a query) under [providers.{endpoint.name}]."
                )

    def without_secrets(self) -> str:
        """The settings as JSON."""
        settings = msgspec.to_builtins(self.config)
        settings |= {"state": shown_url(self.config.state), "chain": [each.name for each in self.chain]}
        settings |= {"search": msgspec.structs.asdict(self.options)}
        text = msgspec.json.encode(_masked(settings)).decode()
        for endpoint in self.endpoints:
            for key in endpoint.keys:
                text = redact(text, key.secret, 8)
        return text


def shown_url(url: str) -> str:
    return re.sub("//.*@", "//", url).partition("?")[0]


def _masked(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    secret = re.compile("(^|[_-])(api_?key|key|token|secret|password|authorization|cookie)$", re.IGNORECASE)
    return {k: "[key]" if isinstance(v, str) and secret.search(k) else _masked(v) for k, v in value.items()}


def checked_options(base: Options, changes: Mapping[str, Any]) -> Options:
    """Raises ValueError."""
    checked = {name: check_option(name, value) for name, value in changes.items() if value is not None}
    options = msgspec.structs.replace(base, **checked)
    if options.start_date and options.end_date and options.start_date > options.end_date:
        raise ValueError(f"start_date {options.start_date} is after end_date {options.end_date}")
    return options


def make_setup(source: ConfigSource = None, overrides: Mapping[str, Any] = {}) -> Setup:
    config, where = load_config(source, overrides)
    for name in config.search.keys() - Options.__struct_fields__:
        hint = suggestion(name, list(Options.__struct_fields__))
        raise ConfigError(f'{where}: search: unknown key "{name}"{hint}. Nothing was sent.')
    try:
        options = checked_options(Options(), config.search)
        priority = check_priority(config.priorities.default)
    except ValueError as error:
        raise ConfigError(f"{error}. Nothing was sent.") from None

    searches = {name: read_settings(name, config, where)[0].searches for name in config.providers}
    reader_names = config.pages.readers or [DIRECT, *(name for name in searches if not searches[name])]
    names = config.chain if config.chain is not None else [name for name in searches if searches[name]]
    chain = [make_endpoint(name, config, where) for name in dict.fromkeys(names)]
    readers = [
        make_endpoint(name, config, where, reads=True, searches_too=name in names)
        for name in reader_names
        if name != DIRECT
    ]
    setup = Setup(config, options, priority, chain, readers, DIRECT in reader_names)
    setup.require_prices(options)
    return setup
