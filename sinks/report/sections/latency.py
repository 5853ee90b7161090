"""A histogram of latency for each provider, on a logarithmic scale, and the percentiles."""

from collections.abc import Sequence

from matplotlib.ticker import LogLocator, NullFormatter

from querymill.sinks.report.charts import COLOURS, MAX_SERIES, canvas, inline
from querymill.sinks.report.data import ReportData
from querymill.sinks.report.markup import Record, legend


def render(data: ReportData) -> str:
    series = data.rows("report/latency_bins", MAX_SERIES)
    keys = [(each["provider"], f"series{n}", "") for n, each in enumerate(series)]
    return (
        (legend(keys) if len(keys) > 1 else "") + (_chart(series) if series else "") + data.table("latency")
    )


def _chart(series: Sequence[Record]) -> str:
    with canvas(2.0) as figure:
        axes = figure.subplots()
        alpha = 0.7 if len(series) == 1 else 0.5
        for n, each in enumerate(series):
            axes.stairs(each["shares"], each["edges"], fill=True, color=COLOURS[f"series{n}"], alpha=alpha)
        axes.set(xscale="log", ylabel="% of replies")
        low, high = axes.get_xlim()
        ticks = (1, 1.5, 2, 2.5, 3, 4, 5, 6, 8) if high < 10 * low else (1, 2, 5)
        axes.xaxis.set_major_locator(LogLocator(subs=ticks if high < 1e4 * low else (1,)))
        axes.xaxis.set_major_formatter(lambda ms, _: f"{ms:g} ms" if ms < 1e3 else f"{ms / 1e3:g} s")
        axes.xaxis.set_minor_formatter(NullFormatter())
        return inline(figure, "Latency of answered searches")
