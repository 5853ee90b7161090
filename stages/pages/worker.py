"""The program of an extraction process, and the messages that it exchanges with its parent.

A message is its length in four bytes, then MessagePack. The worker's first message is empty, to say
that it is ready.
"""

import faulthandler
import gc
import logging
import os
import queue
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

import msgspec

from querymill.stages.pages.content import Document, Redirect, unreadable
from querymill.stages.records import Failure

_MEMORY_LIMIT = 4 << 30


class ExtractRequest(msgspec.Struct, array_like=True):
    body: bytes
    content_type: str
    url: str
    min_length: int
    forum: bool
    timeout: float


def frame(message: bytes) -> bytes:
    return len(message).to_bytes(4) + message


def main() -> None:
    from querymill.stages.pages.extract import extract

    serve(extract)


def serve(extract: Callable[[bytes, str, str, int, bool], Document | Failure | Redirect]) -> None:
    """Answer jobs until the parent goes away."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    logging.disable()
    _limit_resources()
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a library that prints must not garble the replies
    jobs: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(jobs,), daemon=True).start()
    gc.freeze()
    gc.set_threshold(20_000)
    reply = b""
    while True:
        replies.write(frame(reply))
        replies.flush()
        job = msgspec.msgpack.decode(jobs.get(), type=ExtractRequest)
        # The parent enforces the timeout. This is for an orphan stuck in C code that holds the GIL.
        faulthandler.dump_traceback_later(job.timeout + 5, exit=True)
        try:
            result = extract(job.body, job.content_type, job.url, job.min_length, job.forum)
            reply = msgspec.msgpack.encode(result)
        except Exception as error:
            reply = msgspec.msgpack.encode(unreadable(f"the extractor failed with {type(error).__name__}"))
        faulthandler.cancel_dump_traceback_later()


def _listen(jobs: queue.SimpleQueue[bytes]) -> None:
    """Pass jobs on. The pipe ends when the parent does, however it died, and even in mid-job."""
    while size := int.from_bytes(sys.stdin.buffer.read(4)):
        jobs.put(sys.stdin.buffer.read(size))
    os._exit(0)


def _limit_resources() -> None:
    with suppress(ImportError, ValueError, OSError):  # not every system has or allows these
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_LIMIT, _MEMORY_LIMIT))
