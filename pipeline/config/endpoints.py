"""A `[providers.NAME]` table, checked and joined with its adapter's defaults and its keys."""

import hashlib
import os
import re
import sys
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import msgspec

from querymill.config.file import Config, convert
from querymill.sandbox.settings import ORIGIN
from querymill.stages.ask.chat import Chat, ModelSettings
from querymill.stages.errors import ConfigError
from querymill.stages.fetch.providers import provider_class
from querymill.stages.fetch.providers.base import Provider, ProviderSettings, Search
from querymill.stages.fetch.providers.queues import QueueSettings, queue_of
from querymill.stages.limit.account import Key
from querymill.stages.limit.quota import Quota
from querymill.stages.limit.rates import Policy, Rate
from querymill.stages.records import Options
from querymill.stages.text import shown, suggestion
from querymill.stages.urls import canonical

SANDBOX = "sandbox"
MOST_IN_FLIGHT = 2000  # to which concurrency grows; a pipeline holds at least so many rows
_FILES_KEPT = 320  # for the folder, the stores and the page readers
_RANGES = {"headroom": (0.01, 1), "concurrency": (1, 10_000), "batch_size": (1, 10_000), "cost": (0, 1e6)}
_OF_THE_ACCOUNT = set(ProviderSettings.__struct_fields__) - {"params"} | {
    "contact",
    "errors",
    "limit_headers",
}
_FREE = {"input": 0, "output": 0}
_OF_SEARCHING = ("rate", "concurrency", "batch_size", "quota", "cost")


@dataclass(slots=True)
class Endpoint:
    name: str
    provider: Provider
    keys: list[Key]
    shared_limit: bool
    policy: Policy
    quota: Quota | None
    simulated: bool
    embedded: bool  # a sandbox that has yet to be started
    missing_key: str | None  # what to tell the user, if a key is not set

    @property
    def groups(self) -> list[list[Key]]:
        """The keys of each account."""
        return [self.keys] if self.shared_limit else [[key] for key in self.keys]

    @property
    def batch_size(self) -> int:
        profile = self.provider.profile
        return min(self.provider.settings.batch_size or profile.batch_size, profile.max_batch)

    @property
    def search_settings(self) -> dict[str, Any]:
        """The settings that can change an answer."""
        settings = msgspec.to_builtins(self.provider.settings, order="deterministic")
        queued = isinstance(self.provider.settings, QueueSettings)  # its mode does not change an answer
        left_out = _OF_THE_ACCOUNT | (set(QueueSettings.__struct_fields__) - {"params"} if queued else set())
        return {name: value for name, value in settings.items() if name not in left_out and value}

    @property
    def cache_scopes(self) -> list[str]:
        return [
            f"{key.fingerprint} {msgspec.json.encode(self.search_settings).decode()}" for key in self.keys
        ]

    def price(self, text: str, options: Options) -> float | None:
        """What one search is expected to cost, all its pages included."""
        costs = [
            self.provider.cost(Search(text, options, page)) for page in range(self.provider.pages(options))
        ]
        return None if None in costs else sum(filter(None, costs))

    def queries_per_second(self) -> float | None:
        """At the stated limit, or None if there is none."""
        if not self.policy.ceiling:
            return None
        batched = self.provider.profile.limit_counts == "requests" and not queue_of(self.provider)
        per_permit = self.batch_size if batched else 1  # a queued task takes a call to collect
        return self.policy.ceiling.per_second * self.policy.headroom * per_permit * len(self.groups)


def read_settings(name: str, config: Config, where: str) -> tuple[type[Provider], ProviderSettings]:
    table = {"kind": name} | config.providers.get(name, {})
    try:
        adapter = provider_class("exa" if table["kind"] == SANDBOX else str(table["kind"]))
    except ConfigError as error:
        hint = f"{where}: providers.{name}: " if name in config.providers else ""
        raise ConfigError(f'{hint}{error} "sandbox" is a simulated one.') from None
    return adapter, convert(table, adapter.Settings, where, f"providers.{name}")


def make_endpoint(
    name: str, config: Config, where: str, *, reads: bool = False, searches_too: bool = False
) -> Endpoint:
    """With `reads`, the provider's page reader, which keeps its default limits if the table also searches."""
    adapter, settings = read_settings(name, config, where)
    at = f"{where}: providers.{name}"
    if reads and adapter.searches:
        if not adapter.reader:
            raise ConfigError(f"{at}: {settings.kind} cannot read pages. Take it out of [pages] readers.")
        adapter = adapter.reader
        if searches_too:
            settings = msgspec.structs.replace(settings, **dict.fromkeys(_OF_SEARCHING))
    elif not reads and not adapter.searches:
        raise ConfigError(f"{at}: {settings.kind} reads pages and cannot search. Put it in [pages] readers.")
    if settings.kind == SANDBOX and settings.cost is None:
        settings.cost = config.sandbox.page_price if reads else config.sandbox.price
    return _endpoint(name, adapter, settings, config, at)


def make_model(name: str, config: Config, where: str) -> Endpoint:
    """A `[models.NAME]` table, or a name such as "openai/MODEL". A table of that name adds to its preset."""
    service, _, model = name.partition("/")
    presets: dict[str, dict[str, Any]] = {
        "openai": {
            "base_url": os.environ.get("OPENAI_BASE_URL") or "https://api.openai.com/v1",
            "api_key_env": "OPENAI_API_KEY",
        },
        "openrouter": {"base_url": "https://openrouter.ai/api/v1", "api_key_env": "OPENROUTER_API_KEY"},
        "ollama": {"base_url": "http://127.0.0.1:11434/v1", "concurrency": 2, "price": _FREE},
    }
    preset = presets[service] | {"model": model} if model and service in presets else {}
    if name == SANDBOX:
        preset = {"kind": SANDBOX, "model": SANDBOX, "price": _FREE}
    if not preset and name not in config.models:
        known = [*config.models, *(f"{each}/MODEL" for each in presets), SANDBOX]
        raise ConfigError(
            f"There is no model {shown(name)}{suggestion(name, known)}. "
            "Any other server needs a [models.NAME] table in the config. Nothing was sent."
        )
    settings = convert(preset | config.models.get(name, {}), ModelSettings, where, f"models.{name}")
    return _endpoint(name, Chat, settings, config, f"{where}: models.{name}")


def _endpoint(
    name: str, adapter: type[Provider], settings: ProviderSettings, config: Config, at: str
) -> Endpoint:
    simulated = settings.kind == SANDBOX
    embedded = simulated and not settings.base_url
    if simulated:
        settings.base_url = settings.base_url or ORIGIN
        settings.rate = settings.rate or (config.sandbox.rate if embedded else "auto")
    try:
        _check(settings)
        provider = adapter(settings)
        if not provider.base_url:
            raise ValueError("base_url is missing. Give the address of your server")
        quota = None if settings.quota is None else Quota.parse(settings.quota, settings.quota_reset_day)
        place = f"{provider.kind} {provider.base_url} {config.sandbox if embedded else ''}"
        if isinstance(settings, ModelSettings):  # each model has limits of its own
            place += settings.model
        keys, missing = _keys(name, provider, place, simulated)
        policy = _policy(provider, config, len(keys))
    except (ValueError, ConfigError) as error:
        raise ConfigError(f"{at}: {str(error).rstrip('.')}. Nothing was sent.") from None
    shared = provider.profile.shared_limit if settings.shared_limit is None else settings.shared_limit
    return Endpoint(name, provider, keys, shared, policy, quota, simulated, embedded, missing)


def _check(settings: ProviderSettings) -> None:
    for name, (low, high) in _RANGES.items():
        if (value := getattr(settings, name)) is not None and not low <= value <= high:
            raise ValueError(f"{name} is {value}; it must be from {low:g} to {high:g}")
    if (url := settings.base_url) is not None:
        if "@" in url or "?" in url:
            raise ValueError("base_url must hold no password or parameters. Use api_key_env and params")
        if not canonical(url) or urlsplit(url).fragment or url != url.strip():
            raise ValueError(f'base_url is "{url}". Write one such as "http://127.0.0.1:9000"')
    if settings.idempotency_header and not re.fullmatch("[A-Za-z0-9_-]+", settings.idempotency_header):
        raise ValueError('idempotency_header must be the name of a header, such as "Idempotency-Key"')


def _policy(provider: Provider, config: Config, keys: int) -> Policy:
    settings, profile = provider.settings, provider.profile
    text = (profile.rate if settings.rate is None else settings.rate).strip().lower()
    ceiling = None if text in ("auto", "unlimited") else Rate.parse(text)
    concurrency = settings.concurrency or profile.concurrency
    if profile.max_rate:  # the published limits of a free public service bind, whatever the config says
        ceilings = filter(None, (ceiling, Rate.parse(profile.max_rate)))
        ceiling = min(ceilings, key=lambda rate: rate.per_second)
    concurrency = min(concurrency, profile.max_concurrency or concurrency)
    grows_to = 0
    if not settings.concurrency and concurrency == Policy().concurrency:  # a profile's own is a ceiling too
        most = min(MOST_IN_FLIGHT, _spare_files() // (keys * max(1, len(config.providers))))
        grows_to = max(concurrency, min(most, profile.max_concurrency or most))
    unlimited = text == "unlimited" and not ceiling
    return Policy(
        ceiling,
        unlimited,
        settings.headroom,
        concurrency,
        grows_to=grows_to,
        timeout_s=config.retry.timeout,
        max_pause_s=config.retry.max_pause,
        token_ceiling=Rate.parse(settings.token_rate) if settings.token_rate else None,
        lowest_plan=Rate.parse(profile.lowest_rate) if profile.lowest_rate else None,
    )


def _spare_files() -> int:
    """The connections that may be open, with a quarter of the process's files left for all else."""
    if sys.platform == "win32":  # which sets no such limit
        return sys.maxsize
    import resource

    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return sys.maxsize if soft == resource.RLIM_INFINITY else soft - max(soft // 4, _FILES_KEPT)


def _keys(name: str, provider: Provider, place: str, simulated: bool) -> tuple[list[Key], str | None]:
    def key(label: str, secret: str | None) -> Key:
        return Key(label, hashlib.sha256(f"{place} {secret}".encode()).hexdigest()[:16], secret)

    def value(variable: str) -> str:
        return os.environ.get(variable, "").strip()

    given, profile = provider.settings.api_key_env, provider.profile
    if given:
        variables = [given] if isinstance(given, str) else given
    elif simulated:
        variables = []
    else:
        variables = [*filter(value, profile.key_envs), *(profile.key_envs if profile.needs_key else ())][:1]
        if profile.needs_key and not variables:
            raise ValueError("api_key_env is missing. Name the environment variable that holds the key")
    keys, missing = {}, None
    for variable in variables:
        # A key pasted in place of its variable's name must not be printed back.
        named = re.fullmatch(r"[A-Z_][A-Z0-9_]{0,63}|[a-z_]{1,32}", variable) or variable in os.environ
        if not named:
            raise ValueError("api_key_env must be the name of a variable that holds the key, not the key")
        if not (secret := value(variable)):
            missing = f"{name}: the environment variable {variable} is not set. Set it to your API key."
        elif not (secret.isascii() and secret.isprintable()):
            raise ValueError(f"the value of {variable} has characters that no API key has. Set it again")
        else:
            keys[secret] = key(variable, secret)
    return list(keys.values()) or [key("", None)], missing
