"""`querymill quota`: use of each account, what has been learned of its limit, and forgetting that."""

from dataclasses import dataclass
from datetime import UTC, datetime

import msgspec
import trio

from querymill.api.loops import in_thread
from querymill.config.file import Config, ConfigSource, load_config
from querymill.config.state import open_store
from querymill.runs.usage import Report, read_usage
from querymill.stages.errors import UsageError, plain_errors
from querymill.stages.limit.account import NOTHING_LEARNED, decode_shared, decode_usage
from querymill.stages.limit.pacer import Pacer
from querymill.stages.limit.store import Away, Documents, Store


@dataclass(slots=True)
class Limit:
    """What has been learned of one account."""

    account: str
    learned_rate: float | None  # permits a second
    in_flight: int | None  # the most requests that it takes at once, or serves without a long queue
    paused_until: datetime | None


@dataclass(slots=True)
class QuotaReport(Report):
    limits: list[Limit]
    forgotten: list[str]  # accounts


def quota(config: ConfigSource = None, *, forget: str | None = None) -> QuotaReport:
    """Report use, learned limits and pauses. `forget` names a provider whose limits to clear first.

    Counts of use are never cleared.
    """
    settings = load_config(config)
    with plain_errors():
        return in_thread("quota", lambda: trio.run(_report, settings, forget)).result()


async def _report(config: Config, forget: str | None) -> QuotaReport:
    async with open_store(config, lambda message: None) as store:
        try:
            documents = await store.read_all()
            ledgers = [decode_usage(body) for name, body in documents.items() if name.startswith("use:")]
            labels = {ledger.account: ledger.label for ledger in ledgers}
            forgotten = [] if forget is None else await _forget(store, documents, labels, forget)
            documents = await store.read_all()
            limits = [
                _limit(label, decode_shared(documents.get(f"pace:{id}", NOTHING_LEARNED)).pacer, store.now())
                for id, label in sorted(labels.items(), key=lambda each: each[1])
            ]
            use = await read_usage(config)
        except msgspec.DecodeError as error:
            raise store.damaged(error) from None
    return QuotaReport(use.accounts, use.tenants, use.days, limits, forgotten)


async def _forget(store: Store, documents: Documents, labels: dict[str, str], provider: str) -> list[str]:
    """A provider's accounts are labelled NAME, "NAME (KEY_VARIABLE)" or "NAME pages"."""
    chosen = {id: label for id, label in labels.items() if f"{label} ".startswith(f"{provider} ")}
    if not chosen:
        known = ", ".join(sorted(set(labels.values()))) or "none"
        raise UsageError(f'The ledger has no account of a provider "{provider}". Its accounts: {known}.')
    names = [name for name in documents if name.startswith(tuple(f"pace:{id}" for id in chosen))]
    try:
        await store.update(names, lambda found, now: (dict.fromkeys(names, NOTHING_LEARNED), None))
    except Away:
        raise UsageError("Redis does not answer, so nothing was forgotten. Try again.") from None
    return sorted(chosen.values())


def _limit(label: str, pacer: Pacer, now: float) -> Limit:
    until = datetime.fromtimestamp(round(pacer.paused_until), UTC) if pacer.paused_until > now else None
    return Limit(label, pacer.limit(), pacer.crowding.cap or round(pacer.flight.knee) or None, until)
