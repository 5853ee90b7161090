"""The report's charts, as inline SVG. The only text of a user's in them is a snapshot's name."""

import io
import math
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from querymill.sinks.report.markup import Record, text
from querymill.stages.text import printable

MAX_SERIES = 6
# Each colour is replaced by the CSS variable of its name, so the charts follow a light or dark page.
_COLOUR_NAMES = ["faint", "rule", "good", "idle", "bad", "pace", *(f"series{n}" for n in range(MAX_SERIES))]
_COLOURS = {name: f"#{number:06}" for number, name in enumerate(_COLOUR_NAMES, 1)}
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
_MARKERS = "osD^v"  # tell providers apart once the colours repeat
_AGAINST = {
    "cost_per_1000_usd": ("US dollars for 1,000 queries", "cost"),
    "p50_ms": ("median latency (ms)", "latency"),
}
_TICK_CHARACTERS = 11  # that fit under an inch of a chart


def colour(number: int) -> str:
    return f"series{number % MAX_SERIES}"


def trend_chart(
    title: str,
    names: Sequence[str],
    lines: Sequence[Sequence[float | None]],
    *,
    unit: str,
    width: float = 4.6,
) -> str:
    """A line for each domain, over the snapshots of these names. With no unit, 1 is at the top."""
    most = max((value for line in lines for value in line if value), default=10)
    top = min(100, most * 1.2)
    labels = [printable(name if len(name) <= 16 else f"…{name[-15:]}") for name in names]
    step = math.ceil(len(labels) * (max(map(len, labels)) + 2) / (_TICK_CHARACTERS * width))
    ticks = range(len(labels) - 1, -1, -step)
    with _canvas(2.5, width) as figure:
        axes = figure.subplots()
        for n, line in reversed(list(enumerate(lines))):  # the first is drawn on top
            values = [math.nan if value is None else value for value in line]
            marker = (
                "o" if len(names) < 30 else "." if None in line else ""
            )  # a point between gaps has no line
            axes.plot(values, color=_COLOURS[colour(n)], linewidth=1.8, marker=marker, markersize=4)
        axes.set_xticks(ticks, [labels[tick] for tick in ticks])
        axes.set_xlim(-0.3, len(names) - 0.7)
        axes.set_ylim((-0.03 * top, 1.03 * top) if unit else (math.ceil(most) + 0.3, 0.7))
        axes.yaxis.set_major_locator(MaxNLocator(8, steps=[1, 2, 5, 10], integer=True))
        axes.yaxis.set_major_formatter("{x:g}" + unit)
        return f"<div><h3>{title}</h3>{_inline(figure, f'{title}, by snapshot')}</div>"


def rate_chart(account: Record, steps: Sequence[Record], resumed_at: Sequence[float]) -> str:
    """Sent and accepted rate with the limiter's pace, above a strip that counts the 429s."""
    edges = [account["first"] + n * account["step_s"] for n in range(len(steps) + 1)]
    sent, accepted, throttled = ([step[name] for step in steps] for name in ("sent", "accepted", "throttled"))
    pace = [math.nan if step["pace"] is None else step["pace"] for step in steps]
    with _canvas(3.3 if any(throttled) else 2.5) as figure:
        if any(throttled):
            rates, bottom = figure.subplots(2, sharex=True, height_ratios=[3.6, 1])
            bottom.stairs(throttled, edges, fill=True, color=_COLOURS["bad"])
            bottom.set_ylabel("429s")
            bottom.yaxis.set_major_locator(MaxNLocator(2, integer=True))
            figure.align_ylabels()
        else:
            rates = bottom = figure.subplots()
        rates.stairs(accepted, edges, fill=True, color=_COLOURS["series0"], alpha=0.22)
        rates.stairs(sent, edges, baseline=None, color=_COLOURS["series0"], linewidth=1.4)
        rates.stairs(
            pace, edges, baseline=None, color=_COLOURS["pace"], linewidth=1.4, linestyle=(0, (3, 1.5))
        )
        # A pace far above what was sent was not what held the run back, and would flatten the rest.
        top = max([*sent, *(value for value in pace if value <= 3 * max(sent))])
        rates.set(ylabel=f"{account['unit']} a second", ylim=(0, top * 1.12 or 1))
        rates.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        for moment in resumed_at[:50]:
            rates.axvline(moment, color=_COLOURS["faint"], linewidth=0.8, linestyle=":")
        _time_axis(bottom, edges[0], edges[-1])
        return _inline(figure, "Sent and accepted rate over time")


def latency_chart(series: Sequence[Record]) -> str:
    with _canvas(2.0) as figure:
        axes = figure.subplots()
        alpha = 0.7 if len(series) == 1 else 0.5
        for n, each in enumerate(series):
            axes.stairs(each["shares"], each["edges"], fill=True, color=_COLOURS[colour(n)], alpha=alpha)
        axes.set(xscale="log", ylabel="% of replies")
        low, high = axes.get_xlim()
        ticks = (1, 1.5, 2, 2.5, 3, 4, 5, 6, 8) if high < 10 * low else (1, 2, 5)
        axes.xaxis.set_major_locator(LogLocator(subs=ticks if high < 1e4 * low else (1,)))
        axes.xaxis.set_major_formatter(lambda ms, _: f"{ms:g} ms" if ms < 1e3 else f"{ms / 1e3:g} s")
        axes.xaxis.set_minor_formatter(NullFormatter())
        return _inline(figure, "Latency of answered searches")


def spend_chart(points: Sequence[Record]) -> str:
    times, usd = [0, *(point["t"] for point in points)], [0, *(point["usd"] for point in points)]
    with _canvas(1.7) as figure:
        axes = figure.subplots()
        axes.fill_between(times, usd, color=_COLOURS["series0"], alpha=0.12, linewidth=0)
        axes.plot(times, usd, color=_COLOURS["series0"], linewidth=1.4)
        axes.set(ylabel="US dollars so far", ylim=(0, None))
        axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_formatter("{x:,g}")
        _time_axis(axes, 0, times[-1])
        return _inline(figure, "Spend over time")


def quality_chart(providers: Sequence[Record], metric: str, label: str) -> str:
    shown = [against for against in _AGAINST if any(each[against] for each in providers)]
    if not shown:
        return ""
    with _canvas(3.1) as figure:
        [panels] = figure.subplots(1, len(shown), sharey=True, squeeze=False)
        for axes, against in zip(panels, shown, strict=True):
            unit, _ = _AGAINST[against]
            for number, provider in enumerate(providers):
                if provider[against] is not None:
                    _point(axes, provider, against, metric, number)
            right = axes.get_xlim()[1] * 1.1
            axes.set(xlabel=unit, xlim=(-0.03 * right, right))
        panels[0].set(ylabel=label, ylim=(0, min(1.02, panels[0].get_ylim()[1] * 1.15)))
        names = " and against ".join(_AGAINST[against][1] for against in shown)
        return _inline(figure, f"{label} against {names}, with 95% intervals")


def _point(axes: Axes, provider: Record, across: str, up: str, number: int) -> None:
    x, y, ink = provider[across], provider[up], _COLOURS[colour(number)]
    axes.plot([x, x], provider["intervals"][up], color=ink, linewidth=1.4, marker="_")
    if across in provider["intervals"]:
        axes.plot(provider["intervals"][across], [y, y], color=ink, linewidth=1.4, marker="|")
    axes.plot(x, y, color=ink, marker=_MARKERS[number // MAX_SERIES % len(_MARKERS)], markersize=7)


def load_chart(curve: Record) -> str:
    steps = curve["steps"]
    offered = [step["offered"] for step in steps]

    def draw(axes: Axes, name: str, ink: str, style: str = "o-", scale: float = 1) -> None:
        values = [math.nan if step[name] is None else step[name] * scale for step in steps]
        axes.plot(offered, values, style, color=_COLOURS[ink], linewidth=1.4, markersize=4, clip_on=False)

    with _canvas(2.5) as figure:
        rate, latency, refused = panels = figure.subplots(1, 3, sharex=True)
        draw(rate, "offered", "idle", "--")
        draw(rate, "accepted", "series0")
        draw(latency, "p50_ms", "series1")
        draw(latency, "p95_ms", "series1", "--")
        draw(refused, "rate_limited_share", "bad", scale=100)
        for axes, label in zip(panels, ("queries a second", "latency (ms)", "429s (%)"), strict=True):
            axes.set(xlabel="offered queries a second", ylabel=label, xlim=(0, max(offered) * 1.05))
            axes.set_ylim(0, max(1, axes.get_ylim()[1] * 1.1))
            axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
            if curve["knee"]:
                axes.axvline(curve["knee"], color=_COLOURS["pace"], linewidth=1.2, linestyle="--")
        return _inline(figure, "Accepted rate, latency and 429s against the offered rate")


@contextmanager
def _canvas(height: float, width: float = 10) -> Iterator[Figure]:
    """Draw, and call `_inline`, within this block."""
    with style.context(["default", _STYLE]):  # whatever the user's matplotlibrc says
        yield Figure(figsize=(width, height))


def _time_axis(axes: Axes, start: float, end: float) -> None:
    unit, seconds = ("h", 3600) if end > 3 * 3600 else ("min", 60) if end > 300 else ("s", 1)
    ticks = MaxNLocator(9, steps=[1, 2, 5, 10]).tick_values(start / seconds, end / seconds)
    axes.set_xticks([tick * seconds for tick in ticks], [f"{tick:g} {unit}" for tick in ticks])
    axes.set_xlim(start, end)


def _inline(figure: Figure, label: str) -> str:
    """The figure as HTML. `label` is for those who cannot see it."""
    metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser's fonts draw the text, not matplotlib's
        figure.savefig(buffer := io.StringIO(), format="svg", transparent=True, metadata=metadata)
    svg = buffer.getvalue()
    svg = re.sub(r' id="[\w.]+_\d+"|font-family: [^;"<]*;? ?', "", svg[svg.index("<svg") :])
    for name, colour in _COLOURS.items():
        svg = svg.replace(f": {colour}", f": var(--{name})")
    svg = re.sub(r"(\.\d\d)\d+(?=\s+[-\dMLz])", r"\1", re.sub(r"\s*\n\s*", " ", svg))
    kind = "wide" if figure.get_figwidth() > 6 else ""
    return f'<figure class="{kind}" role="img" aria-label="{text(label)}">{svg}</figure>'
