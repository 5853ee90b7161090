"""Limiters for requests that are free: they take permits, shared by all processes, and use no quota."""

import dataclasses

from msgspec.structs import replace

from querymill.stages.fetch.sending import Context
from querymill.stages.limit.account import Account, Batching, Claim, Key
from querymill.stages.limit.pacer import Permit
from querymill.stages.limit.rates import Rate
from querymill.stages.records import Priority


def meter(account: Account, rate: Rate | None, name: str, context: Context) -> Account:
    """One that shares the account's own limit, or else has this rate."""
    keys, policy = [dataclasses.replace(key, retired=None) for key in account.keys], account.policy
    if rate:
        keys = [Key(keys[0].label, f"{account.id} {name}", None)]
        policy = replace(policy, ceiling=rate, unlimited=False, explore=False)
    return Account(
        account.label,
        keys,
        policy=policy,
        quota=None,
        batching=Batching(1, stated=False, weighed=False),
        rules=context.rules,
        store=context.store,
        notify=context.notify,
    )


async def take_permit(meter: Account, tier: Priority) -> Permit | None:
    grants = await meter.ask(meter.keys[0], [[Claim(tier, None, 0, free=True)]])
    return grants[0].permit if grants else None
