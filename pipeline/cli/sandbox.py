"""`querymill sandbox`."""

from functools import partial
from typing import Annotated

import msgspec
from typer import Context, Option

from querymill.sandbox.settings import Dialect, EnforcerName, SandboxSettings
from querymill.stages.errors import UsageError

_DEFAULT = SandboxSettings()
_limit = partial(Option, rich_help_panel="The limit")
_latency = partial(Option, rich_help_panel="Latency")
_fault = partial(Option, rich_help_panel="Faults")


def sandbox(
    context: Context,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="The port; 0 picks a free one.")] = 8377,
    rate: Annotated[str, _limit(help='The limit: N/s, N/3s, N/min, N/h or "unlimited".')] = _DEFAULT.rate,
    enforcer: Annotated[EnforcerName, _limit(help="How the limit is enforced.")] = _DEFAULT.enforcer,
    burst: Annotated[int | None, _limit(help="The token bucket's size; by default the rate's N.")] = None,
    count_rejected: Annotated[bool, _limit("--count-rejected", help="429s use up permits too.")] = False,
    headers: Annotated[Dialect, _limit(help="The rate-limit headers to send.")] = _DEFAULT.headers,
    concurrency: Annotated[int | None, _limit(help="Answer 429 above this many searches at once.")] = None,
    quota: Annotated[int | None, _limit(help="Answer 402 after this many billed searches.")] = None,
    latency: Annotated[float, _latency(help="Seconds before each reply.")] = _DEFAULT.latency,
    jitter: Annotated[float, _latency(help="Up to this many seconds more.")] = _DEFAULT.jitter,
    latency_spread: Annotated[float, _latency(help="Spread latency log-normally, with this sigma.")] = 0,
    refusal_latency: Annotated[float | None, _latency(help="Seconds before a 429, if not --latency.")] = None,
    workers: Annotated[int | None, _latency(help="Serve this many searches at once; queue the rest.")] = None,
    stray_rate: Annotated[float, _limit(help="The share of searches that get a 429 at any pace.")] = 0,
    lockout: Annotated[float, _limit(help="Seconds for which passing the limit blocks everything.")] = 0,
    edges: Annotated[int, _limit(help="Split the limit among this many edges, met at random.")] = 1,
    second_rate: Annotated[str | None, _limit(help="A further limit, behind the first.")] = None,
    later_rate: Annotated[str | None, _limit(help="The limit from --later-after on.")] = None,
    later_after: Annotated[float, _limit(help="Seconds after the first search.")] = _DEFAULT.later_after,
    neighbour: Annotated[str | None, _limit(help="The rate at which another program uses the limit.")] = None,
    neighbour_spell: Annotated[float, _limit(help="Seconds for which it works and rests in turn.")] = 0,
    error_rate: Annotated[float, _fault(help="The share of searches that get a 500.")] = 0,
    overload_rate: Annotated[float, _fault(help="The share that get a 503.")] = 0,
    drop_rate: Annotated[float, _fault(help="The share whose connection is closed.")] = 0,
    hang_rate: Annotated[float, _fault(help="The share that are billed and never answered.")] = 0,
    garble_rate: Annotated[float, _fault(help="The share that are billed and get broken JSON.")] = 0,
    price: Annotated[float, Option(help="Simulated US dollars a search.")] = 0,
    page_price: Annotated[float, Option(help="Simulated US dollars a page from /contents.")] = 0,
    key: Annotated[str | None, Option(help="Accept only this made-up API key.")] = None,
    canned: Annotated[bool, Option("--canned", help="Make hits up instead of searching.")] = False,
    seed: Annotated[int, Option(help="The seed of latencies and faults.")] = 0,
) -> None:
    """Serve a simulated search provider and language model, behind a rate limit."""
    flags = {name: context.params[name] for name in SandboxSettings.__struct_fields__}
    try:
        settings = msgspec.convert(flags, SandboxSettings)
    except msgspec.ValidationError as error:
        problem, _, field = str(error).partition(" - at `$.")
        where = f"--{field.rstrip('`').replace('_', '-')}: " if field else ""
        raise UsageError(f"{where}{problem}.") from None

    import signal

    import trio

    from querymill.sandbox.server import favour_arrivals, serve

    async def serve_until_stopped() -> None:
        with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
            async with trio.open_nursery() as nursery:
                url = await nursery.start(serve, settings, host, port)
                limit = f"{rate}, {enforcer}" if settings.limit() else "none"
                print(f"Simulated search provider at {url} (limit: {limit}). Ctrl-C stops it.")
                print(f'To use it, give a provider kind = "exa" and base_url = "{url}".', flush=True)
                await anext(signals)
                nursery.cancel_scope.cancel()

    favour_arrivals()
    try:
        trio.run(serve_until_stopped)
    except* (OSError, UnicodeError) as group:
        cause = group.exceptions[0]
        reason = getattr(cause, "strerror", None) or cause
        raise UsageError(f"Cannot listen on {host}:{port}: {reason}. Try another --port or --host.") from None
