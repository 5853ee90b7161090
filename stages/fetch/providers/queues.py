"""What an adapter adds if its provider takes tasks now and answers them later. No I/O."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Literal, TypeAlias

from msgspec import Struct

from querymill.stages.errors import ConfigError
from querymill.stages.fetch.providers.base import Found, Provider, ProviderSettings, Reply, Request, Search
from querymill.stages.limit.rates import Rate
from querymill.stages.records import Failure


class QueueSettings(ProviderSettings, kw_only=True):
    mode: Literal["live", "queue"] | None = None
    poll_rate: str | None = None


class QueueTerms(Struct, frozen=True, kw_only=True):
    """What is known of a provider's queue."""

    usual_s: float  # from submitting a task until it is ready
    longest_s: float  # the same, for the slowest
    poll_rate: str | None = None  # None: polls count toward the account's own limit
    list_rate: str | None = None  # None: there is no list of ready tasks
    list_size: int = 1000  # the most that the list shows at once


class Receipt(Struct, frozen=True):
    """The provider has this task, and has not answered it here."""

    id: str
    cost_usd: float | None = None  # where the reply gives it
    tag: str | None = None  # in the list of ready tasks


Items: TypeAlias = Sequence[Found | Failure | Receipt] | Failure


class QueuedProvider(Provider):
    """`request` and `decode` are its live mode. Statuses other than 2xx go to `classify` in both modes."""

    Settings = QueueSettings
    settings: QueueSettings
    terms: QueueTerms

    def __init__(self, settings: QueueSettings) -> None:
        super().__init__(settings)
        self.queued = settings.mode == "queue"
        rate = settings.poll_rate or self.terms.poll_rate
        try:
            self.poll_rate = Rate.parse(rate) if rate else None
        except ValueError:
            raise ConfigError(f'poll_rate is "{rate}". Write N/s, N/min or N/h') from None

    @abstractmethod
    def submit(self, searches: Sequence[Search], tags: Sequence[str], key: str | None) -> Request:
        """Build the request that pays for a task for each search."""

    @abstractmethod
    def receipts(self, searches: Sequence[Search], tags: Sequence[str], reply: Reply) -> Items:
        """Read its reply, as `decode` does. A task that is answered at once may be a `Found`."""

    @abstractmethod
    def poll(self, task_id: str, key: str | None) -> Request:
        """Build the request that asks for a task's answer. It must be free, and safe to repeat."""

    @abstractmethod
    def collect(self, search: Search, reply: Reply) -> Items:
        """Read its reply: a list of one item for the task, or a bare failure if only the poll failed.

        A `Receipt` says that it is not ready, and a failure of the kind "expired" that it never will be.
        """

    def declares_expired(self, reply: Reply) -> bool:
        """Whether a poll's reply with some other status says that the task is gone."""
        return False

    def ready_list(self, key: str | None) -> Request:
        """Build the request for the tasks that are ready and not collected. Goes with `terms.list_rate`."""
        raise NotImplementedError

    def ready(self, reply: Reply) -> Sequence[Receipt] | Failure:
        """Read its reply. Other programs' tasks may be among them."""
        raise NotImplementedError


def queue_of(provider: Provider) -> QueuedProvider | None:
    """The provider, if its searches go through its queue."""
    return provider if isinstance(provider, QueuedProvider) and provider.queued else None
