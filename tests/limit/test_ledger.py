"""What is learned and stored: showing it, forgetting it, and a ledger that is damaged."""

import sqlite3
from contextlib import closing

import pytest
from support.command import querymill
from support.virtual import Providers, error, hits, mill, statuses

from querymill.runs.accounts import quota
from querymill.stages.errors import DamageError, UsageError


async def ask(reply):
    return await mill(["ash"], Providers(a=reply), state="home")


async def test_a_pause_of_a_year_is_shown_and_can_be_forgotten():
    await ask(lambda query: error(429, retry_after=365 * 86400))
    assert statuses(await ask(hits)) == {"pending": 1}
    [limit] = quota().limits
    assert f"{limit.paused_until:%F %T}" in querymill("quota").out
    with pytest.raises(UsageError, match="Its accounts: a"):
        quota(forget="b")
    assert querymill("quota", "--forget", "a").code == 0
    assert statuses(await ask(hits)) == {"ok": 1}
    report = quota(forget="a")
    assert (report.accounts[0].used, report.limits[0].paused_until) == (1, None)


@pytest.mark.parametrize("harm", ["UPDATE documents SET body = x'c1'", "DROP TABLE documents"])
async def test_a_damaged_ledger_is_named_and_nothing_is_sent(home, harm):
    await ask(hits)
    with closing(sqlite3.connect(home / "ledger.sqlite")) as db, db:
        db.execute(harm)
    with pytest.raises(DamageError, match=r"ledger\.sqlite: the quota ledger is damaged"):
        await ask(lambda query: pytest.fail("sent"))
    with pytest.raises(DamageError, match="move it away"):
        quota()
