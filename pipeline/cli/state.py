"""`querymill quota` and `querymill cache`: the state that outlives runs."""

import math
import time
from typing import TYPE_CHECKING, Annotated

import typer

from querymill.cli import flags
from querymill.cli.output import print_json, print_table
from querymill.stages.text import money, percent, printable

if TYPE_CHECKING:
    from querymill.runs.accounts import Limit
    from querymill.runs.usage import DayOfUse, Use

cache = typer.Typer(help="Look at the cache, or clear it.", no_args_is_help=True, rich_markup_mode=None)


def quota(
    config: flags.Config = None,
    forget: Annotated[
        str | None, typer.Option(metavar="PROVIDER", help="Clear its learned limits and pauses, not its use.")
    ] = None,
    as_json: flags.Json = False,
) -> None:
    """Show use, projected exhaustion, learned limits and pauses, by account and tenant."""
    from querymill.runs import accounts

    report = accounts.quota(config, forget=forget)
    if as_json:
        print_json(report)
        return
    if report.forgotten:
        print(printable(f"Forgot the learned limits and pauses of {', '.join(report.forgotten)}."))
        return
    for uses in filter(None, (report.accounts, report.tenants)):
        print_table([_use_line(use) for use in uses])
        print()
    if limits := [each for each in report.limits if each.learned_rate or each.in_flight or each.paused_until]:
        print_table([_limit_line(limit) for limit in limits])
        print()
    if report.days:
        print_table([_day_line(day) for day in report.days])
    else:
        print("Nothing has been sent in the last two weeks.")


def _use_line(use: "Use") -> dict[str, object]:
    return {
        use.kind: use.name,
        "quota": use.quota,
        "used": use.used,
        "left": use.left,
        "today": f"{use.today:,} (over)" if use.over_baseline else use.today,
        "baseline/day": use.baseline,
        "cost": money(use.cost_usd),
        "resets": use.resets_at and f"{use.resets_at:%F}",
        "runs out (UTC)": "spent" if use.left == 0 else use.exhausted_at and f"{use.exhausted_at:%F %H:%M}",
    }


def _limit_line(limit: "Limit") -> dict[str, object]:
    rate = limit.learned_rate
    seconds, unit = (1, "s") if not rate or rate >= 1 else (60, "min") if rate >= 0.5 else (3600, "h")
    return {
        "account": limit.account,
        "learned limit": rate and f"{rate * seconds:,.{int(rate * seconds < 100)}f}/{unit}",
        "in flight": limit.in_flight,
        "paused until (UTC)": limit.paused_until and f"{limit.paused_until:%F %T}",
    }


def _day_line(day: "DayOfUse") -> dict[str, object]:
    return {
        "day": day.day,
        "queries": day.queries,
        "cost": money(day.cost_usd),
        "cache hits": day.cache_hits,
        "hit rate": None if day.cache_hit_rate is None else percent(day.cache_hit_rate),
    }


@cache.command()
def stats(config: flags.Config = None, as_json: flags.Json = False) -> None:
    """Show the cache's size and hit rate."""
    from querymill.config.file import load_config
    from querymill.config.state import open_cache_store

    settings = load_config(config)
    with open_cache_store(settings) as store:
        fresh, expired = store.counts(time.time())
        hits, misses = (sum(day[at] for day in store.days().values()) for at in (0, 1))
        facts = {
            "path": str(store.path),
            "entries": fresh,
            "expired": expired,
            "size_mb": round(store.size() / 2**20, 1),
            "max_mb": settings.cache.max_mb,
            "hits": hits,
            "misses": misses,
            "hit_rate": round(hits / (hits + misses), 4) if hits + misses else None,
        }
    if as_json:
        print_json(facts)
    else:
        for name, value in facts.items():
            print(f"{name:<10}{'-' if value is None else value}")


@cache.command()
def clear(
    config: flags.Config = None,
    expired: Annotated[bool, typer.Option("--expired", help="Only what is no longer fresh.")] = False,
) -> None:
    """Remove cached answers and pages. Run folders and the quota ledger are not touched."""
    from querymill.config.file import load_config
    from querymill.config.state import open_cache_store

    with open_cache_store(load_config(config)) as store:
        print(f"Removed {store.clear(time.time() if expired else math.inf):,} entries.")
