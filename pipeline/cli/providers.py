"""`querymill providers`: every kind of provider, with its key, limits and price."""

import json
import os
from itertools import compress
from typing import TYPE_CHECKING, Annotated, Any

import typer

from querymill.cli.output import print_table
from querymill.stages.errors import ConfigError
from querymill.stages.records import Options
from querymill.stages.text import printable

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
