"""The tables and keys of the config."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from querymill.sandbox.settings import SandboxSettings
from querymill.stages.batch import WINDOW_SIZE
from querymill.stages.cache.settings import CacheSettings
from querymill.stages.fetch.retry import RetrySettings
from querymill.stages.limit.quota import Quota
from querymill.stages.limit.rules import DailyWindow, Rules, Tenant
from querymill.stages.pages.settings import PageSettings
from querymill.stages.records import Priority
from querymill.stages.similar.settings import SimilarSettings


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
    search: dict[str, Any] = {}  # checked by `sources.roles`
    providers: dict[str, dict[str, Any]] = {}  # checked by each provider's own settings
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
