"""What charts share. They are inline SVG, and the only text of a user's in them is a snapshot's name."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from querymill.sinks.report.markup import text

MAX_SERIES = 6
# Each colour is replaced by the CSS variable of its name, so the charts follow a light or dark page.
_COLOUR_NAMES = ["faint", "rule", "good", "idle", "bad", "pace", *(f"series{n}" for n in range(MAX_SERIES))]
COLOURS = {name: f"#{number:06}" for number, name in enumerate(_COLOUR_NAMES, 1)}
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "querymill",
    "font.size": 9,
    "text.color": COLOURS["faint"],
    "text.parse_math": False,
    "axes.labelcolor": COLOURS["faint"],
    "axes.edgecolor": COLOURS["rule"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "grid.color": COLOURS["rule"],
    "xtick.color": COLOURS["rule"],
    "xtick.labelcolor": COLOURS["faint"],
    "ytick.labelcolor": COLOURS["faint"],
    "ytick.major.size": 0,
    "figure.constrained_layout.use": True,
}


@contextmanager
def canvas(height: float, width: float = 10) -> Iterator[Figure]:
    """Draw, and call `inline`, within this block."""
    with style.context(["default", _STYLE]):  # whatever the user's matplotlibrc says
        yield Figure(figsize=(width, height))


def time_axis(axes: Axes, start: float, end: float) -> None:
    unit, seconds = ("h", 3600) if end > 3 * 3600 else ("min", 60) if end > 300 else ("s", 1)
    ticks = MaxNLocator(9, steps=[1, 2, 5, 10]).tick_values(start / seconds, end / seconds)
    axes.set_xticks([tick * seconds for tick in ticks], [f"{tick:g} {unit}" for tick in ticks])
    axes.set_xlim(start, end)


def inline(figure: Figure, label: str) -> str:
    """The figure as HTML. `label` is for those who cannot see it."""
    metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser's fonts draw the text, not matplotlib's
        figure.savefig(buffer := io.StringIO(), format="svg", transparent=True, metadata=metadata)
    svg = buffer.getvalue()
    svg = re.sub(r' id="[\w.]+_\d+"|font-family: [^;"<]*;? ?', "", svg[svg.index("<svg") :])
    for name, colour in COLOURS.items():
        svg = svg.replace(f": {colour}", f": var(--{name})")
    svg = re.sub(r"(\.\d\d)\d+(?=\s+[-\dMLz])", r"\1", re.sub(r"\s*\n\s*", " ", svg))
    kind = "wide" if figure.get_figwidth() > 6 else ""
    return f'<figure class="{kind}" role="img" aria-label="{text(label)}">{svg}</figure>'
