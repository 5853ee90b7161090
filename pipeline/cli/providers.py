"""`querymill providers`: every kind of provider, with its key, limits and price."""

import json
import os
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from querymill.stages.fetch.providers.base import Provider


def providers(
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON array instead of a table.")] = False,
) -> None:
    """List the providers, with their key variables, limits and prices."""
    from querymill.stages.errors import ConfigError
    from querymill.stages.fetch.providers import kinds, provider_class
    from querymill.stages.text import printable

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
    from querymill.stages.errors import ConfigError
    from querymill.stages.fetch.providers.base import Search
    from querymill.stages.records import Options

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


def _show(rows: list[dict[str, Any]]) -> None:
    from rich.console import Console
    from rich.table import Table

    table = Table("kind", "does", "key variable", "set", "rate", "batch", "$/1,000", box=None, pad_edge=False)
    for column in table.columns:
        column.overflow = "fold"
    for row in rows:
        price = row["price_usd"]
        table.add_row(
            row["kind"],
            "+".join(
                job for job, does in (("search", row["searches"]), ("read", row["reads_pages"])) if does
            ),
            row["key_env"] or "-",
            "yes" if row["key_set"] else "no" if row["needs_key"] else "-",
            row["rate"],
            str(row["max_batch"]) if row["max_batch"] > 1 else "-",
            "?" if price is None else f"{price * 1000:.2f}" if price else "free",
        )
    console = Console(markup=False, emoji=False, highlight=False)
    console.print(table)
    hosted = ", ".join(row["kind"] for row in rows if row["base_url"] is None)
    console.print('\nRate "auto" is learned during the run. Set `rate` and `cost` to match your plan.')
    console.print(f"Need a base_url: {hosted}.")
    console.print("`-p sandbox` runs on a simulated provider, with no key.")
    for row in rows:
        if row["note"]:
            console.print(f"{row['kind']}: {row['note']}")
