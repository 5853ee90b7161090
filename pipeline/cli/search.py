"""`querymill search` and `querymill mcp`: the commands that run on a `Client`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from querymill.cli import flags
from querymill.cli.output import outliving_the_terminal
from querymill.stages.errors import missing_extra
from querymill.stages.text import printable

if TYPE_CHECKING:
    from querymill.stages.research import Research

Timeout = Annotated[float, Option(min=0.1, metavar="SECONDS", help="The most time that one answer may take.")]


@flags.shared(flags.OF_THE_SEARCH, "budget", "max_age", "no_cache", "prefer")
def search(
    question: Annotated[str, Argument(metavar="QUESTION", help="A question, or text with URLs in it.")],
    config: flags.Config = None,
    max_tokens: Annotated[int, Option(min=1, help="The length of the summary and details together.")] = 2000,
    max_sources: Annotated[int, Option(min=1, help="How many pages to quote.")] = 4,
    timeout: Timeout = 60,
    as_json: flags.Json = False,
    **keywords: Any,
) -> None:
    """Answer one question with cited quotations from the best pages."""
    import logging

    import msgspec
    import trio

    from querymill.api.client import Client
    from querymill.stages.research import render

    prefer = keywords.pop("prefer", None)
    logging.basicConfig(format="warning: %(message)s", level=logging.WARNING)
    client = Client(config=config, **keywords)

    async def ask() -> "Research":
        async with client:
            return await client.research(
                question, max_tokens=max_tokens, max_sources=max_sources, prefer=prefer, deadline=timeout
            )

    with outliving_the_terminal():  # it ends within its timeout, with what it bought in the cache
        found = trio.run(ask)
    typer.echo(msgspec.json.encode(found) if as_json else printable(render(found), multiline=True))
    raise typer.Exit(3 if found.status == "failed" else 0)


@flags.shared("providers", "budget", "max_age", "no_cache")
def mcp(
    config: flags.Config = None,
    timeout: Timeout = 60,
    **keywords: Any,
) -> None:
    """Serve search, fetch and research to an agent, over MCP on stdio."""
    import trio

    from querymill.api.client import Client

    try:
        from querymill.api.mcp import serve_tools
    except ImportError:
        raise missing_extra("`querymill mcp`", "mcp") from None
    client = Client(config=config, **keywords)
    trio.run(serve_tools, client, timeout)
