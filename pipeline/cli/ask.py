"""`querymill search` and `querymill mcp`: the commands that run on a `Client`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from querymill.cli import flags
from querymill.cli.run import MaxAge
from querymill.cli.streams import outliving_the_terminal
from querymill.stages.errors import missing_extra
from querymill.stages.text import printable

if TYPE_CHECKING:
    from querymill.stages.research import Research

Timeout = Annotated[float, Option(min=0.1, metavar="SECONDS", help="The most time that one answer may take.")]


def search(
    question: Annotated[str, Argument(metavar="QUESTION", help="A question, or text with URLs in it.")],
    config: flags.Config = None,
    provider: flags.Providers = None,
    num_results: flags.NumResults = None,
    max_tokens: Annotated[int, Option(min=1, help="The length of the summary and details together.")] = 2000,
    max_sources: Annotated[int, Option(min=1, help="How many pages to quote.")] = 4,
    include_domain: flags.Include = None,
    exclude_domain: flags.Exclude = None,
    prefer: flags.Prefer = None,
    budget: flags.Budget = None,
    timeout: Timeout = 60,
    max_age: MaxAge = None,
    no_cache: flags.NoCache = False,
    as_json: flags.Json = False,
) -> None:
    """Answer one question with cited quotations from the best pages."""
    import logging

    import msgspec
    import trio

    from querymill.api.client import Client
    from querymill.stages.research import render

    options: Any = {
        "num_results": num_results,
        "include_domains": include_domain or None,
        "exclude_domains": exclude_domain or None,
    }
    logging.basicConfig(format="warning: %(message)s", level=logging.WARNING)
    client = Client(
        provider or None, config=config, budget=budget, cache=not no_cache, max_age=max_age, **options
    )

    async def ask() -> "Research":
        async with client:
            return await client.research(
                question, max_tokens=max_tokens, max_sources=max_sources, prefer=prefer, deadline=timeout
            )

    with outliving_the_terminal():  # it ends within its timeout, with what it bought in the cache
        found = trio.run(ask)
    typer.echo(msgspec.json.encode(found) if as_json else printable(render(found), multiline=True))
    raise typer.Exit(3 if found.status == "failed" else 0)


def mcp(
    config: flags.Config = None,
    provider: flags.Providers = None,
    budget: flags.Budget = None,
    timeout: Timeout = 60,
    max_age: MaxAge = None,
    no_cache: flags.NoCache = False,
) -> None:
    """Serve search, fetch and research to an agent, over MCP on stdio."""
    import trio

    from querymill.api.client import Client

    try:
        from querymill.api.mcp import serve_tools
    except ImportError:
        raise missing_extra("`querymill mcp`", "mcp") from None
    client = Client(provider or None, config=config, budget=budget, cache=not no_cache, max_age=max_age)
    trio.run(serve_tools, client, timeout)
