"""The config: its tables and keys, and reading it with errors that name the key at fault."""

import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias, TypeVar

import msgspec
from msgspec import Meta, Struct, field

from querymill.sandbox.settings import SandboxSettings
from querymill.stages.batch import WINDOW_SIZE
from querymill.stages.cache.settings import CacheSettings
from querymill.stages.errors import ConfigError
from querymill.stages.fetch.retry import RetrySettings
from querymill.stages.limit.quota import DailyWindow, Quota, Rules, Tenant
from querymill.stages.pages.settings import PageSettings
from querymill.stages.records import Priority
from querymill.stages.similar.settings import SimilarSettings
from querymill.stages.text import suggestion

MAX_CONFIG_BYTES = 2**20
NO_BUDGET = "none"  # as a budget, it lifts the one that a folder has

ConfigSource: TypeAlias = "str | os.PathLike[str] | Mapping[str, Any] | None"
S = TypeVar("S", bound=Struct)


class TenantSettings(Struct, frozen=True, forbid_unknown_fields=True):
    quota: str
    cap: Literal["hard", "soft"] = "hard"
    quota_reset_day: int = 1

    def __post_init__(self) -> None:
        self.tenant()

    def tenant(self) -> Tenant:
        return Tenant(Quota.parse(self.quota, self.quota_reset_day), self.cap == "hard")


class PrioritySettings(Struct, frozen=True, forbid_unknown_fields=True):
    default: str = "normal"
    shares: dict[Priority, Annotated[float, Meta(ge=0, le=1)]] = {}
    off_peak: str | None = None

    def __post_init__(self) -> None:
        if self.off_peak is not None:
            DailyWindow.parse(self.off_peak)


class Config(Struct, frozen=True, forbid_unknown_fields=True):
    chain: list[str] | None = None
    spread: bool = False
    fallback_on_empty: bool = True
    window: Annotated[float, Meta(ge=0, le=60)] = 0.02
    window_size: Annotated[int, Meta(ge=1, le=10_000)] = WINDOW_SIZE
    budget: Annotated[float, Meta(ge=0, le=1e12)] | None = None
    keep_raw: bool = False
    state: str = "home"
    quota_pacing: bool = False
    quota_pacing_days: Annotated[float, Meta(gt=0, le=31)] = 7
    search: dict[str, Any] = {}  # checked by `stages.options`
    providers: dict[str, dict[str, Any]] = {}  # checked by each provider's own settings
    models: dict[str, dict[str, Any]] = {}  # checked by `ModelSettings`
    retry: RetrySettings = field(default_factory=RetrySettings)
    priorities: PrioritySettings = field(default_factory=PrioritySettings)
    tenants: dict[str, TenantSettings] = {}
    cache: CacheSettings = field(default_factory=CacheSettings)
    similar: SimilarSettings = field(default_factory=SimilarSettings)
    pages: PageSettings = field(default_factory=PageSettings)
    sandbox: SandboxSettings = field(default_factory=SandboxSettings)
    queries: dict[str, dict[str, Any]] = {}  # checked by `sources.templates`

    def __post_init__(self) -> None:
        if self.state not in ("home", "memory") and not self.state.startswith(("redis://", "rediss://")):
            raise ValueError('state must be "home", "memory" or a redis:// URL')

    def rules(self) -> Rules:
        off_peak = self.priorities.off_peak
        return Rules(
            self.priorities.shares,
            None if off_peak is None else DailyWindow.parse(off_peak),
            self.quota_pacing_days if self.quota_pacing else None,
            {name: settings.tenant() for name, settings in self.tenants.items()},
        )


def config_path(source: ConfigSource) -> Path | None:
    """The file that is meant, if any. With no source it is the one that the environment names."""
    source = os.environ.get("QUERYMILL_CONFIG") or None if source is None else source
    return None if source is None or isinstance(source, Mapping) else Path(source)


def read_config(source: ConfigSource) -> tuple[dict[str, Any], str]:
    """The config as it is written, not yet checked, and a name for it in messages."""
    if path := config_path(source):
        return _read(path), str(path)
    return dict(source) if isinstance(source, Mapping) else {}, "config"


def load_config(source: ConfigSource) -> Config:
    return check_config(*read_config(source))


def check_config(table: Mapping[str, Any], where: str) -> Config:
    return convert({**table, "budget": None} if table.get("budget") == NO_BUDGET else table, Config, where)


def convert(table: Mapping[str, Any], kind: type[S], where: str, path: str = "") -> S:
    try:
        return msgspec.convert(table, kind)
    except msgspec.ValidationError as error:
        what, _, at = str(error).partition(" - at `$")
        at = (path + at.rstrip("`").replace("[...]", ".NAME")).strip(".")
        if unknown := re.fullmatch("Object contains unknown field `(.*)`", what, re.DOTALL):
            what = f'unknown key "{unknown[1]}"' + suggestion(unknown[1], _field_names(kind, at[len(path) :]))
        problem = ": ".join(filter(None, (where, at, what.replace("`", ""))))
        raise ConfigError(f"{problem}. Nothing was sent.") from None


def _field_names(kind: Any, at: str) -> list[str]:
    for name in filter(None, at.split(".")):
        kind = next((each.type for each in msgspec.structs.fields(kind) if each.name == name), None)
        if not (isinstance(kind, type) and issubclass(kind, Struct)):
            return []
    return list(kind.__struct_fields__)


def _read(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_CONFIG_BYTES + 1)
        if len(data) > MAX_CONFIG_BYTES:
            raise ConfigError(f"{path}: a config file may be 1 MB at most. Is this the right file?")
        return tomllib.loads(data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"{path}: cannot read the config ({error.strerror}). Check the path.") from None
    except UnicodeError:
        raise ConfigError(f"{path}: the config is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path}: the config is not valid TOML: {error}. Nothing was sent.") from None
