"""The report's charts, as SVG to put inline. They hold no text of a user's or a provider's."""

import io
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from querymill.sinks.report.data import Record

# Each colour is replaced by the CSS variable of its name, so the charts follow a light or dark page.
_COLOURS = {
    "faint": "#000002",
    "rule": "#000003",
    "bad": "#000004",
    "pace": "#000005",
    **{f"series{n}": f"#00001{n}" for n in range(6)},
}
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "querymill",
    "font.size": 9,
    "text.color": _COLOURS["faint"],
    "text.parse_math": False,
    "axes.labelcolor": _COLOURS["faint"],
    "axes.edgecolor": _COLOURS["rule"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "grid.color": _COLOURS["rule"],
    "xtick.color": _COLOURS["rule"],
    "xtick.labelcolor": _COLOURS["faint"],
    "ytick.labelcolor": _COLOURS["faint"],
    "ytick.major.size": 0,
    "figure.constrained_layout.use": True,
}


def rate_chart(steps: Sequence[Record], resumed_at: Sequence[float], unit: str) -> str:
    """Sent and accepted rate with the limiter's pace, above a strip that counts the 429s."""
    edges = [step["t"] for step in steps] + [steps[-1]["t"] + steps[-1]["seconds"]]
    sent, throttled = [step["sent"] for step in steps], [step["throttled"] for step in steps]
    pace = [math.nan if step["pace"] is None else step["pace"] for step in steps]
    with _figure(3.3 if any(throttled) else 2.5) as figure:
        if any(throttled):
            rates, bottom = figure.subplots(2, sharex=True, height_ratios=[3.6, 1])
            bottom.stairs(throttled, edges, fill=True, color=_COLOURS["bad"])
            bottom.set_ylabel("429s")
            bottom.yaxis.set_major_locator(MaxNLocator(2, integer=True))
            figure.align_ylabels()
        else:
            rates = bottom = figure.subplots()
        accepted = [step["accepted"] for step in steps]
        rates.stairs(accepted, edges, fill=True, color=_COLOURS["series0"], alpha=0.22)
        rates.stairs(sent, edges, baseline=None, color=_COLOURS["series0"], linewidth=1.4)
        rates.stairs(
            pace, edges, baseline=None, color=_COLOURS["pace"], linewidth=1.4, linestyle=(0, (3, 1.5))
        )
        # A pace far above what was sent was not what held the run back, and would flatten the rest.
        top = max([*sent, *(value for value in pace if value <= 3 * max(sent))])
        rates.set(ylabel=f"{unit} a second", ylim=(0, top * 1.12 or 1))
        rates.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        for moment in resumed_at[:50]:
            rates.axvline(moment, color=_COLOURS["faint"], linewidth=0.8, linestyle=":")
        _time_axis(bottom, edges[0], edges[-1])
        return _svg(figure)


def latency_chart(series: Sequence[Sequence[Record]]) -> str:
    """A histogram for each provider, on a logarithmic scale."""
    with _figure(2.0) as figure:
        axes = figure.subplots()
        for number, bins in enumerate(series):
            total = sum(each["requests"] for each in bins)
            edges = [each[side] for each in bins for side in ("low", "high")]
            shares = [share for each in bins for share in (100 * each["requests"] / total, 0)][:-1]
            alpha = 0.7 if len(series) == 1 else 0.5
            axes.stairs(shares, edges, fill=True, color=_COLOURS[f"series{number}"], alpha=alpha)
        axes.set(xscale="log", ylabel="% of replies")
        low, high = axes.get_xlim()
        ticks = (
            (1, 1.5, 2, 2.5, 3, 4, 5, 6, 8) if high < 10 * low else (1, 2, 5) if high < 1e4 * low else (1,)
        )
        axes.xaxis.set_major_locator(LogLocator(subs=ticks))
        axes.xaxis.set_major_formatter(
            FuncFormatter(lambda ms, _: f"{ms:g} ms" if ms < 1e3 else f"{ms / 1e3:g} s")
        )
        axes.xaxis.set_minor_formatter(NullFormatter())
        return _svg(figure)


def spend_chart(points: Sequence[Record]) -> str:
    """Dollars spent so far."""
    times, usd = [0, *(point["t"] for point in points)], [0, *(point["usd"] for point in points)]
    with _figure(1.7) as figure:
        axes = figure.subplots()
        axes.fill_between(times, usd, color=_COLOURS["series0"], alpha=0.12, linewidth=0)
        axes.plot(times, usd, color=_COLOURS["series0"], linewidth=1.4)
        axes.set(ylabel="US dollars so far", ylim=(0, None))
        axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
        _time_axis(axes, 0, times[-1])
        return _svg(figure)


def _time_axis(axes: Axes, start: float, end: float) -> None:
    unit, seconds = ("h", 3600) if end > 3 * 3600 else ("min", 60) if end > 300 else ("s", 1)
    ticks = MaxNLocator(9, steps=[1, 2, 5, 10]).tick_values(start / seconds, end / seconds)
    axes.set_xticks([tick * seconds for tick in ticks], [f"{tick:g} {unit}" for tick in ticks])
    axes.set_xlim(start, end)


@contextmanager
def _figure(height: float) -> Iterator[Figure]:
    with style.context(["default", _STYLE]):  # whatever the user's matplotlibrc says
        yield Figure(figsize=(10, height))


def _svg(figure: Figure) -> str:
    metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    figure.savefig(buffer := io.StringIO(), format="svg", transparent=True, metadata=metadata)
    svg = buffer.getvalue()
    svg = re.sub(r' id="[\w.]+_\d+"|font-family: [^;"]*;? ?', "", svg[svg.index("<svg") :])
    for name, colour in _COLOURS.items():
        svg = svg.replace(f": {colour}", f": var(--{name})")
    return re.sub(r"(\.\d\d)\d+(?=\s+[-\dMLz])", r"\1", re.sub(r"\s*\n\s*", " ", svg))
