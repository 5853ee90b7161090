"""A benchmark's charts: quality against cost and latency, and the curves under load."""

import math
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from querymill.sinks.report.charts import COLOURS, MAX_SERIES, canvas, inline
from querymill.sinks.report.markup import Record

_MARKERS = "osD^v"  # tell providers apart once the colours repeat
_AGAINST = {
    "cost_per_1000_usd": ("US dollars for 1,000 queries", "cost"),
    "p50_ms": ("median latency (ms)", "latency"),
}


def colour(number: int) -> str:
    return f"series{number % MAX_SERIES}"


def quality_chart(providers: Sequence[Record], metric: str, label: str) -> str:
    shown = [against for against in _AGAINST if any(each[against] for each in providers)]
    if not shown:
        return ""
    with canvas(3.1) as figure:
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
        return inline(figure, f"{label} against {names}, with 95% intervals")


def _point(axes: Axes, provider: Record, across: str, up: str, number: int) -> None:
    x, y, ink = provider[across], provider[up], COLOURS[colour(number)]
    axes.plot([x, x], provider["intervals"][up], color=ink, linewidth=1.4, marker="_")
    if across in provider["intervals"]:
        axes.plot(provider["intervals"][across], [y, y], color=ink, linewidth=1.4, marker="|")
    axes.plot(x, y, color=ink, marker=_MARKERS[number // MAX_SERIES % len(_MARKERS)], markersize=7)


def load_chart(curve: Record) -> str:
    steps = curve["steps"]
    offered = [step["offered"] for step in steps]

    def draw(axes: Axes, name: str, ink: str, style: str = "o-", scale: float = 1) -> None:
        values = [math.nan if step[name] is None else step[name] * scale for step in steps]
        axes.plot(offered, values, style, color=COLOURS[ink], linewidth=1.4, markersize=4, clip_on=False)

    with canvas(2.5) as figure:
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
                axes.axvline(curve["knee"], color=COLOURS["pace"], linewidth=1.2, linestyle="--")
        return inline(figure, "Accepted rate, latency and 429s against the offered rate")
