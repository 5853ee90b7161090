"""What every reader shares: the user's flags, the limits, and the account of how the list was read."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from querymill.stages.errors import InputError
from querymill.stages.text import printable

MAX_QUERY = 10_000  # characters; also the limit for an id or a tenant
MAX_ROW = 4_000_000  # characters in a line, a record of several lines or an item of a JSON array
MAX_DEPTH = 64  # levels of lists and objects in one row
MAX_DOCUMENT = 64_000_000  # characters of a JSON object that has to be read whole
MAX_RATIO = 200  # how far compressed input may grow, once it is past FREE_BYTES
FREE_BYTES = 64 << 20
SAMPLE_ROWS = 500  # rows that a guess looks at

# Stands in for a line that was too long to keep. No decoder puts out this lone surrogate.
OVERSIZED = "\ud800oversized"
TOO_LONG = f"the row is longer than {MAX_ROW:,} characters"


@dataclass(slots=True)
class Reading:
    """One pass over one query list."""

    name: str
    columns: Mapping[str, str] = field(default_factory=dict)
    format: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    header: bool | None = None
    sheet: str | None = None
    streaming: bool = False
    unit: str = "line"  # what `Row.line` counts
    notes: list[str] = field(default_factory=list)  # the parts of the description
    _warnings: dict[str, tuple[str, int]] = field(default_factory=dict)

    def at(self, line: int, message: str) -> str:
        """Put the place before a message, and make it safe to store and show. Line 0 is the whole list."""
        place = self.name
        if line:
            place += f":{line}" if self.unit == "line" else f", {self.unit} {line}"
        return printable(f"{place}: {message}")

    def error(self, message: str, line: int = 0) -> InputError:
        return InputError(self.at(line, message))

    def warn(self, kind: str, message: str, line: int = 0) -> None:
        """Keep the first warning of each kind, and count the others."""
        first, count = self._warnings.get(kind) or (self.at(line, message), 0)
        self._warnings[kind] = first, count + 1

    def warnings(self) -> list[str]:
        found = list(self._warnings.values())
        return [text if count == 1 else f"{text} ({count - 1:,} more like it)" for text, count in found]
