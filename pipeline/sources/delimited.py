"""Splitting lines into cells, so that one stray quote costs one row and not the rows after it.

The csv module does the lines that follow the rules. Left to itself it would drop the quotes of
`"exact phrase" -word`, or take everything after an unclosed quote as one cell, and it cannot back up.
"""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator

from querymill.sources.columns import kind
from querymill.sources.reading import MAX_ROW, OVERSIZED, TOO_LONG, Broken, Record

_INSIDE = re.compile(r'(?:[^"]++|"")*+')


class Splitter:
    """Splits at `delimiter`. With "\\n" there is one column, whose cells may still be quoted."""

    def __init__(self, delimiter: str, *, streaming: bool = False, keep_quotes: bool = False) -> None:
        self.delimiter = delimiter
        self._streaming = streaming
        self._keep_quotes = keep_quotes  # those that no CSV writer would have needed
        pad = "" if delimiter == " " else " *+"
        end = f"{pad}(?={re.escape(delimiter)}|\\Z)"
        self._quoted = re.compile(f'{pad}=?"({_INSIDE.pattern})"{end}')  # ="007" is how Excel is told "text"
        self._escaped = re.compile(f'{pad}"((?:[^"\\\\]++|\\\\.)*+)"{end}')
        self._open = re.compile(f'{pad}"({_INSIDE.pattern})\\Z')
        self._close = re.compile(f'({_INSIDE.pattern})"{end}')
        self._searched = 0  # the last line that was searched in vain for a closing quote
        self._slot: list[str] = []
        self._csv = None
        if delimiter not in "\n " and not keep_quotes:
            self._csv = csv.reader(iter(self._slot.pop, None), delimiter=delimiter, strict=True)

    def records(self, lines: Iterable[str]) -> Iterator[Record]:
        numbered = enumerate(lines, 1)
        delimiter = self.delimiter
        ahead: deque[tuple[int, str]] = deque()
        for number, line in numbered:
            if '"' not in line and line is not OVERSIZED:
                yield number, line.split(delimiter)
                continue
            yield number, self._cells(line, ahead, numbered)
            while ahead:
                number, line = ahead.popleft()
                yield number, self._cells(line, ahead, numbered)

    def _cells(self, line: str, ahead: deque[tuple[int, str]], more: Iterator[tuple[int, str]]) -> list[str]:
        if line is OVERSIZED:
            return Broken(line, TOO_LONG)
        if self._csv and ' "' not in line and '="' not in line:
            self._slot[:] = [line]
            try:
                return next(self._csv)
            except (csv.Error, IndexError):  # it wanted a second line
                pass
        cells: list[str] = []
        taken: list[tuple[int, str]] = []
        opened = self._split(line, 0, cells)
        size = len(line)
        parts = [opened or ""]
        while opened is not None and size <= MAX_ROW:
            if (following := ahead.popleft() if ahead else next(more, None)) is None:
                break
            taken.append(following)
            text = following[1]
            size += len(text) + 1
            if text is OVERSIZED or (self._streaming and len(taken) == 1 and self._are_rows(line, taken)):
                break
            if len(taken) > 10 and following[0] < self._searched:
                break
            if closing := self._close.match(text):
                cells.append("\n".join([*parts, closing[1]]).replace('""', '"'))
                opened = self._split(text, closing.end() + 1, cells)
                parts = [opened or ""]
            elif _INSIDE.fullmatch(text):
                parts.append(text)
            else:
                break
        if opened is None and not self._are_rows(line, taken):
            return cells
        ahead.extendleft(reversed(taken))
        self._searched = max(self._searched, taken[-1][0] if taken else 0)
        if self.delimiter == "\t":  # most programs that write tabs never quote
            return line.split("\t")
        return Broken(line, 'a quote opens and is not closed. Close it, or write it twice ("") inside quotes')

    def _split(self, line: str, at: int, cells: list[str]) -> str | None:
        """Add the cells from `at` on. If the last one's quote stays open, return its text so far."""
        while at <= len(line):
            if found := self._quoted.match(line, at):
                needless = (
                    self._keep_quotes and not re.search('[",\t]|^$', found[1]) and "=" not in found[0][:1]
                )
                cells.append(found[0] if needless else found[1].replace('""', '"'))
                end = found.end()
            elif found := self._escaped.match(line, at):
                cells.append(re.sub(r'\\(["\\])', r"\1", found[1]))
                end = found.end()
            elif found := self._open.match(line, at):
                return found[1]
            else:
                end = line.find(self.delimiter, at) % (len(line) + 1)
                cells.append(line[at:end])
            at = end + 1
        return None

    def _are_rows(self, first: str, taken: list[tuple[int, str]]) -> bool:
        """Whether the lines inside a quote are shaped like the line that opened it."""
        if not taken or self.delimiter not in first:
            return False
        shape = self._shape(first)
        lines = [text for _, text in taken[:20] if text.strip()]
        alike = sum(self._shape(text) == shape for text in lines)
        # In prose a comma has a space after it.
        tight = any(shape) or not any(f"{self.delimiter} " in text for text in lines)
        return tight and alike * 2 > len(lines)

    def _shape(self, line: str) -> list[bool]:
        return [kind(cell.strip('"')) in ("number", "date") for cell in line.split(self.delimiter, 200)]
