"""Writing tables and JSON, to streams that may be lost, as when `| tee` ends or the terminal closes."""

import io
import json
import os
import signal
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, Literal

import msgspec

from querymill.stages.text import table_lines


def print_json(record: object, **more: object) -> None:
    print(json.dumps(msgspec.to_builtins(record) | more), flush=True)


def print_table(records: Sequence[Mapping[str, object]], *, left: int = 1, turned: bool = False) -> None:
    """A line for each record or, if `turned`, a column. The first `left` columns are aligned left."""
    lines = [list(records[0]), *([_cell(value) for value in each.values()] for each in records)]
    names, *rows = map(list, zip(*lines, strict=True)) if turned else lines
    sys.stdout.writelines(table_lines(names, [at >= left for at in range(len(names))], rows, None))


def _cell(value: object) -> str:
    if value is None:
        return "-"
    return f"{value:,}" if isinstance(value, int | float) else str(value)


HANG_UP = [signal.SIGHUP] if sys.platform != "win32" else []


class _Forgiving(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if self.fileno() == 1 and not isinstance(error, BrokenPipeError):
                say(f"warning: stdout cannot be written ({error.strerror}).\n")
            return len(data)


def say(text: str) -> None:
    """Write to stderr with no buffer or lock, as a signal handler must."""
    with suppress(OSError):
        os.write(2, text.encode())


def fill_closed() -> None:
    """A file that we open must not take the number of a closed stream, and with it our messages."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


@contextmanager
def expendable(name: Literal["stdout", "stderr"]) -> Iterator[None]:
    """During the block, what cannot be written to this stream is dropped."""
    before = getattr(sys, name)
    if before is not getattr(sys, f"__{name}__"):  # a program that calls us has put its own there
        yield
        return
    raw = _Forgiving(1 if name == "stdout" else 2, "w", closefd=False)
    encoding = before.encoding if before else "utf-8"
    stream = io.TextIOWrapper(io.BufferedWriter(raw), encoding, "backslashreplace", line_buffering=True)
    setattr(sys, name, stream)
    try:
        yield
    finally:
        stream.flush()
        setattr(sys, name, before)


@contextmanager
def handling(numbers: Iterable[int], handler: Callable[[int, Any], None]) -> Iterator[None]:
    """Under `nohup`, SIGHUP stays ignored."""
    heeded = [each for each in numbers if each not in HANG_UP or signal.getsignal(each) != signal.SIG_IGN]
    before = {number: signal.signal(number, handler) for number in heeded}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


def outliving_the_terminal() -> AbstractContextManager[None]:
    return handling(HANG_UP, lambda number, frame: None)
