"""Extraction processes, started when needed and replaced when a page hangs or crashes one.

They are plain subprocesses. multiprocessing would import the user's script again, and cannot end one
job without breaking the others.
"""

import subprocess
import sys
from contextlib import suppress

import msgspec
import trio

from querymill.stages.pages.content import Document, Redirect, unreadable
from querymill.stages.pages.worker import ExtractRequest, frame
from querymill.stages.records import Deferral, Failure

PROGRAM = "from querymill.stages.pages.worker import main; main()"

_START_TIMEOUT = 120.0
_JOBS_EACH = 10_000  # parsers keep a little memory from every page
_GONE = (EOFError, trio.BrokenResourceError)
_decode = msgspec.msgpack.Decoder(Document | Failure | Redirect).decode


class _Worker:
    def __init__(self, process: trio.Process) -> None:
        assert process.stdio
        self.process = process
        self.pipe = process.stdio
        self.jobs = 0

    async def receive(self) -> bytearray:
        data = bytearray()
        while len(data) < 4 or len(data) < 4 + int.from_bytes(data[:4]):
            if not (chunk := await self.pipe.receive_some()):
                raise EOFError
            data += chunk
        return data[4:]

    async def end(self) -> None:
        self.process.kill()
        with trio.CancelScope(shield=True):
            await self.pipe.aclose()
            await self.process.wait()


class Pool:
    """Runs each job in one of at most `size` processes."""

    def __init__(self, size: int) -> None:
        self._slots = trio.Semaphore(size)
        self._idle: list[_Worker] = []
        self._closed = False

    async def extract(self, job: ExtractRequest) -> Document | Failure | Redirect | Deferral:
        async with self._slots:
            try:
                worker = await self._worker()
            except (*_GONE, OSError, trio.TooSlowError) as error:
                cause = str(error) or f"to see why, run: {sys.executable} -c '{PROGRAM}'"
                return Deferral("misconfigured", f"an extraction process did not start; {cause}")
            reply = None
            try:
                with trio.move_on_after(job.timeout):
                    await worker.pipe.send_all(frame(msgspec.msgpack.encode(job)))
                    reply = await worker.receive()
            except _GONE:
                return unreadable("the page crashed the extractor")
            finally:
                worker.jobs += 1
                if reply is None or worker.jobs >= _JOBS_EACH or self._closed:
                    await worker.end()
                else:
                    self._idle.append(worker)
        if reply is None:
            return unreadable(f"extraction took more than {job.timeout:g} s")
        result: Document | Failure | Redirect = _decode(reply)
        return result

    async def aclose(self) -> None:
        self._closed = True
        while self._idle:
            await self._idle.pop().end()

    async def _worker(self) -> _Worker:
        while self._idle:
            worker = self._idle.pop()
            if worker.process.poll() is None:
                return worker
            await worker.end()
        # It imports from where we do, and has its own session so that the terminal's signals pass it by.
        command = [sys.executable, "-c", f"import sys; sys.path[:] = sys.argv[1:]; {PROGRAM}"]
        process = await trio.lowlevel.open_process(
            [*command, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        worker = _Worker(process)
        _widen(process)
        try:
            with trio.fail_after(_START_TIMEOUT):
                await worker.receive()
        except BaseException:
            await worker.end()
            raise
        return worker


def _widen(process: trio.Process) -> None:
    """Let a whole page fit in the pipe, so that handing it over takes one write."""
    if sys.platform == "linux" and isinstance(process.stdin, trio.lowlevel.FdStream):
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(process.stdin.fileno(), fcntl.F_SETPIPE_SZ, 1 << 20)
