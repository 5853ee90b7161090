"""`querymill providers`, `quota` and `cache`: what runs share, outside any run folder."""

import json
import math
import os
import time
from itertools import compress
from typing import TYPE_CHECKING, Annotated, Any

import typer

from querymill.cli import flags
from querymill.cli.output import print_json, print_table
from querymill.stages.errors import ConfigError
from querymill.stages.records import Options
from querymill.stages.text import money, percent, printable

if TYPE_CHECKING:
    from querymill.stages.fetch.providers.base import Provider


def providers(
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON array instead of a table.")] = False,
) -> None:
    """List the providers, with their key variables, limits and prices."""
    from querymill.stages.fetch.providers import kinds, provider_class

    rows = []
    for kind in kinds():
        try:
            rows.append(_facts(kind, provider_class(kind)))
        except ConfigError as error:  # one broken package does not hide the rest
            typer.echo(printable(str(error)), err=True)
    if as_json:
        typer.echo(json.dumps(rows, indent=2))
    else:
        _show(rows)


def _facts(kind: str, adapter: "type[Provider]") -> dict[str, Any]:
    from querymill.stages.fetch.providers.base import Search

    try:
        provider = adapter(adapter.Settings(kind=kind))
        profile, price = provider.profile, provider.price(Search("", Options()))
    except (ConfigError, TypeError):  # it has settings that the user must give
        profile, price = adapter.profile, 0.0 if adapter.profile.free else None
    in_use = next((name for name in profile.key_envs if os.environ.get(name, "").strip()), None)
    return {
        "kind": kind,
        "searches": adapter.searches,
        "reads_pages": adapter.reader is not None or not adapter.searches,
        "base_url": profile.base_url,
        "key_env": in_use or next(iter(profile.key_envs), None),
        "key_set": in_use is not None,
        "needs_key": profile.needs_key,
        "rate": profile.rate,
        "max_batch": profile.max_batch,
        "max_results": adapter.max_results,
        "max_query_length": adapter.max_query_length,
        "price_usd": price,
        "verified": profile.verified,
        "note": profile.note or None,
    }


def _line(row: dict[str, Any]) -> dict[str, object]:
    price = row["price_usd"]
    return {
        "kind": row["kind"],
        "does": "+".join(compress(("search", "read"), (row["searches"], row["reads_pages"]))),
        "key variable": row["key_env"],
        "set": "yes" if row["key_set"] else "no" if row["needs_key"] else None,
        "rate": row["rate"],
        "batch": row["max_batch"] if row["max_batch"] > 1 else None,
        "$/1,000": "?" if price is None else f"{price * 1000:.2f}" if price else "free",
    }


def _show(rows: list[dict[str, Any]]) -> None:
    print_table([_line(row) for row in rows], left=5)
    hosted = ", ".join(row["kind"] for row in rows if row["base_url"] is None)
    print('\nRate "auto" is learned during the run. Set `rate` and `cost` to match your plan.')
    print(f"Need a base_url: {hosted}.")
    print("`-p sandbox` runs on a simulated provider, with no key.")
    for row in rows:
        if row["note"]:
            print(f"{row['kind']}: {row['note']}")


if TYPE_CHECKING:
    from querymill.runs.quota import DayOfUse, Limit, Use

cache = typer.Typer(help="Look at the cache, or clear it.", no_args_is_help=True, rich_markup_mode=None)


def quota(
    config: flags.Config = None,
    forget: Annotated[
        str | None, typer.Option(metavar="PROVIDER", help="Clear its learned limits and pauses, not its use.")
    ] = None,
    as_json: flags.Json = False,
) -> None:
    """Show use, projected exhaustion, learned limits and pauses, by account and tenant."""
    from querymill.runs.quota import quota as report_quota

    report = report_quota(config, forget=forget)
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
        "searches": day.queries,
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
