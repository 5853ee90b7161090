"""The embedded sandbox's process: settings come on stdin, the URL goes to stdout, and EOF ends it."""

import os
import signal
import sys
import threading

import msgspec
import trio

from querymill.sandbox.server import favour_arrivals, serve
from querymill.sandbox.settings import ORIGIN, SandboxSettings


def _exit_with_parent() -> None:
    sys.stdin.buffer.read()  # the pipe closes however the parent ends
    os._exit(0)


async def _main(settings: SandboxSettings) -> None:
    async with trio.open_nursery() as nursery:
        origin = None if "--own-origin" in sys.argv else ORIGIN
        url = await nursery.start(serve, settings, "127.0.0.1", 0, origin)
        try:
            print(url, flush=True)
        except BrokenPipeError:
            os._exit(0)


if __name__ == "__main__":
    # A service manager signals every process of a job, and the parent still has requests to land.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if line := sys.stdin.buffer.readline():
        threading.Thread(target=_exit_with_parent, daemon=True).start()
        favour_arrivals()
        trio.run(_main, msgspec.json.decode(line, type=SandboxSettings))
