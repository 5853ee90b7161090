"""The embedded sandbox. It has a process of its own, so that a busy client cannot delay its clock."""

import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import msgspec
import trio

from querymill.sandbox.settings import ORIGIN, SandboxSettings
from querymill.stages.errors import QuerymillError

__all__ = ["ORIGIN", "embedded"]

_START_TIMEOUT_S = 120


@asynccontextmanager
async def embedded(settings: SandboxSettings) -> AsyncIterator[str]:
    """Serve a sandbox on 127.0.0.1 for the length of the block, and yield its base URL.

    Its hits are under ORIGIN: to fetch one, put the base URL in ORIGIN's place. It ignores Ctrl-C, so that
    requests in flight can land, and it exits when this process does, however that happens.
    """
    # With -P, a user's own json.py or random.py in the working directory is not imported.
    command = [sys.executable, "-P", "-m", "querymill.sandbox"]
    child = await trio.lowlevel.open_process(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
    )
    assert child.stdin and child.stdout
    try:
        line = b""
        with trio.move_on_after(_START_TIMEOUT_S), suppress(trio.BrokenResourceError):
            await child.stdin.send_all(msgspec.json.encode(settings) + b"\n")
            while not line.endswith(b"\n") and (data := await child.stdout.receive_some()):
                line += data
        if not line.endswith(b"\n"):
            raise QuerymillError(
                "The sandbox did not start. Nothing was sent. Run `querymill sandbox` to see why."
            )
        yield line.decode().strip()
    finally:
        child.kill()
        with trio.CancelScope(shield=True):
            await child.stdin.aclose()
            await child.stdout.aclose()
            await child.wait()
