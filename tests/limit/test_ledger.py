"""What is learned and stored: showing it, forgetting it, and a ledger that is old, damaged or set back."""

import json
import shutil
import sqlite3
import subprocess
import time
from contextlib import AsyncExitStack, ExitStack, closing
from pathlib import Path

import pytest
import trio
from support.command import querymill
from support.servers import free_port, program, serving
from support.virtual import Providers, error, hits, mill, statuses

from querymill.runs.quota import quota
from querymill.stages.errors import DamageError, UsageError
from querymill.stages.limit.account import Account, Batching, Claim, Key, decode_usage
from querymill.stages.limit.quota import Quota, Rules
from querymill.stages.limit.rates import Policy
from querymill.stages.limit.redis import open_redis
from querymill.stages.limit.store import SqliteStore

RELEASED = Path(__file__).parent / "released"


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


async def test_a_released_ledger_keeps_its_counts_and_what_it_learned(home, monkeypatch):
    facts = json.loads((RELEASED / "ledger.json").read_text())
    home.mkdir(exist_ok=True)
    shutil.copy(RELEASED / "ledger.sqlite", home)
    clock, age = time.time, time.time() - facts["made_at"]
    monkeypatch.setattr(time, "time", lambda: clock() - age)
    shown = querymill("quota", "--json").json
    for part in ("accounts", "tenants", "limits"):
        for now, then in zip(shown[part], facts["quota"][part], strict=True):
            assert (now.pop("learned_rate") or 0) == pytest.approx(then.pop("learned_rate") or 0, rel=0.03)
            assert now == then

    monkeypatch.setenv("TEST_KEY", "secret-key-0123456789")
    for url in facts["urls"].values():
        providers, table = Providers(**{"127.0.0.1": hits}), {"base_url": url, "rate": "auto"}
        assert statuses(await mill(["ash", "elm"], providers, state="home", each=table)) == {"ok": 2}
    assert [account.used for account in quota().accounts] == [602] * 3


class Process:
    """What one process holds of an account whose quota is 400."""

    def __init__(self, store):
        self.store, self.notices, self.key = store, [], Key("KEY", "f00d", None)
        self.account = Account(
            "a",
            [self.key],
            policy=Policy(unlimited=True),
            quota=Quota(400, "month"),
            batching=Batching(1, stated=False, weighed=False),
            rules=Rules(),
            store=store,
            notify=self.notices.append,
        )

    async def buy(self, queries, tenant=None):
        """How many of them the quota allows."""
        with trio.fail_after(60):
            while not (grants := await self.account.ask(self.key, [[Claim("normal", tenant, 1)] * queries])):
                await trio.sleep(0.05)
        return queries - len(grants[0].refused)


async def outlive(one, other, back_up, set_back):
    """Two processes go on through a loss of counts. The one that knows less is the first to notice."""
    await one.buy(100)
    back_up()
    await one.buy(100, "acme")
    await other.buy(50)
    set_back()
    bought = []

    async def go_on(process, after_s):
        await trio.sleep(after_s)
        bought.append(await process.buy(400))

    async with trio.open_nursery() as nursery:
        nursery.start_soon(go_on, one, 0)
        nursery.start_soon(go_on, other, 0.3)
    assert sum(bought) == 150
    assert any("had lost counts" in notice for notice in one.notices)


def counts(documents):
    ledgers = [decode_usage(documents[name]) for name in ("use:f00d", "tenant:acme")]
    return [sum(day.queries for day in ledger.days.values()) for ledger in ledgers]


@pytest.mark.parametrize("loss", ["an older snapshot", "a flush"])
async def test_counts_outlive_a_redis_that_loses_them(tmp_path, loss):
    port = free_port()
    command = [program("redis-server"), "--port", str(port), "--bind", "127.0.0.1", "--dir", tmp_path]

    def tell(word):
        subprocess.run([program("redis-cli"), "-p", str(port), word], check=True, capture_output=True)

    def restart():
        server.kill()
        server.wait()
        servers.enter_context(serving(command, port))

    with ExitStack() as servers:
        server = servers.enter_context(serving(command, port))
        async with AsyncExitStack() as stack:
            url = f"redis://127.0.0.1:{port}"
            one, other = [Process(await stack.enter_async_context(open_redis(url, url, print))) for _ in "ab"]
            set_back = (lambda: tell("flushall")) if loss == "a flush" else restart
            await outlive(one, other, lambda: tell("save"), set_back)
            assert counts(await one.store.read_all()) == [400, 100]


@pytest.mark.parametrize("loss", ["replaced", "overwritten", "deleted", "folder deleted"])
async def test_counts_outlive_a_ledger_file_that_loses_them(autojump_clock, tmp_path, monkeypatch, loss):
    monkeypatch.setattr(SqliteStore, "now", lambda self: 1_800_000_000 + trio.current_time())
    path, backup = tmp_path / "state/ledger.sqlite", tmp_path / "backup.sqlite"

    def back_up():
        with closing(sqlite3.connect(path)) as db, closing(sqlite3.connect(backup)) as copy:
            db.backup(copy)

    def overwrite():
        with closing(sqlite3.connect(path)) as db, closing(sqlite3.connect(backup)) as copy:
            copy.backup(db)

    set_back = {
        "replaced": lambda: backup.replace(path),
        "overwritten": overwrite,
        "deleted": path.unlink,
        "folder deleted": lambda: shutil.rmtree(path.parent),
    }[loss]
    with closing(SqliteStore(path)) as one, closing(SqliteStore(path)) as other:
        await outlive(Process(one), Process(other), back_up, set_back)
    with closing(SqliteStore(path)) as later:
        assert counts(await later.read_all()) == [400, 100]
