"""Following a run in a terminal or a log file, and stopping it with signals."""

import gc
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from types import FrameType
from typing import Protocol, TypeVar

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from querymill.cli.output import HANG_UP, handling, say
from querymill.cli.wording import plan_lines, progress_line, summary_lines
from querymill.runs.plan import Plan
from querymill.runs.progress import Speedometer, Tally, Watcher
from querymill.runs.summary import Summary
from querymill.stages.errors import QuerymillError
from querymill.stages.text import printable

PLAIN_LINE_EVERY_S = 5

T_co = TypeVar("T_co", covariant=True)


class Terminal(Watcher):
    """A live line in a terminal, plain lines elsewhere; all on stderr."""

    progress_every_s = 0.25

    def __init__(self, *, ask: bool, plans: bool = True) -> None:
        self.asks = bool(ask and sys.stdin and sys.stdin.isatty() and sys.stderr.isatty())
        self._plans = plans  # false if the caller has shown a plan of its own
        self._console = Console(stderr=True, soft_wrap=True)
        self._live: Live | None = None
        self._speed = Speedometer()
        self._printed_at = time.monotonic()

    def inform(self, message: str) -> None:
        self._print(message)

    def warn(self, message: str) -> None:
        self._print(f"warning: {message}", "yellow")

    def show_plan(self, plan: Plan, *, stdout: bool = False) -> None:
        self.show(plan_lines(plan), stdout)

    def show_summary(self, summary: Summary, out: Path, *, stdout: bool) -> None:
        self.show(summary_lines(summary, out), stdout)

    def confirm(self, plan: Plan) -> bool:
        if self._plans:
            self.show_plan(plan)
        return not (self._plans and plan.paid) or self.agrees()

    def agrees(self) -> bool:
        if not self.asks:
            return True
        print("Go ahead? [y/N] ", end="", file=sys.stderr, flush=True)
        with suppress(OSError):  # the terminal has gone
            return sys.stdin.readline().strip().lower() in ("y", "yes")
        return False

    def progress(self, tally: Tally) -> None:
        now = time.monotonic()
        line = printable(progress_line(tally, self._speed.rate(tally.leading[0])))
        if self._console.is_interactive:
            if not self._live:
                self._live = Live(console=self._console, auto_refresh=False, transient=True)
                self._live.start()
            grid = Table.grid(padding=(0, 1))
            later = sum(stage.to_do for stage in tally.stages)
            total = None if tally.rows_to_do is None else tally.rows_to_do + later
            done = tally.rows_done + sum(stage.done for stage in tally.stages)
            grid.add_row(ProgressBar(total, done, width=14), Text(line))
            with suppress(OSError):
                self._live.update(grid, refresh=True)
        elif now - self._printed_at >= PLAIN_LINE_EVERY_S:
            self._printed_at = now
            self._print(line)

    def close(self) -> None:
        if self._live:
            self._live.stop()
        self._live = None
        self._speed = Speedometer()

    def show(self, lines: list[str], stdout: bool) -> None:
        for line in lines:
            print(printable(line)) if stdout else self._print(line)

    def _print(self, line: str, style: str = "") -> None:
        with suppress(OSError):  # a closed terminal or a full log file must not end a run
            if self._console.is_terminal:
                self._console.print(Text(printable(line), style))
            else:
                print(printable(line), file=sys.stderr, flush=True)


class Stoppable(Protocol[T_co]):
    sending: bool
    interrupted: bool

    def interrupt(self) -> None: ...
    def execute(self) -> T_co: ...


def supervise(run: Stoppable[T_co], terminal: Terminal, advice: Callable[[], str] = str) -> T_co:
    """Execute a run. The first signal lets requests in flight land; a second exits at once.

    There is then no summary, so it prints only `advice` on how to go on.
    """

    def on_signal(number: int, frame: FrameType | None) -> None:
        if not run.sending:
            raise KeyboardInterrupt
        if not run.interrupted:
            run.interrupt()
            say("\nStopping once the requests in flight have landed. Once more exits at once.\n")
        elif number not in HANG_UP:  # a closing terminal and its shell each send one
            say("\x1b[?25h\n" if os.isatty(2) else "")
            with suppress(QuerymillError):
                say(advice())
            os._exit(130)

    gc.freeze()  # the collector would otherwise walk every imported module, again and again
    gc.set_threshold(20_000)
    with handling([signal.SIGINT, signal.SIGTERM, *HANG_UP], on_signal), closing(terminal):
        return run.execute()
