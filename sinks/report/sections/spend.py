"""Dollars spent so far, over time, and by provider and tenant."""

from collections.abc import Sequence

from matplotlib.ticker import MaxNLocator

from querymill.sinks.report.charts import COLOURS, canvas, inline, time_axis
from querymill.sinks.report.data import ReportData
from querymill.sinks.report.markup import Record, note


def render(data: ReportData) -> str:
    if not data.totals["cost_usd"]:
        return note("Nothing was charged.")
    seconds = data.totals["running_s"]
    return (_chart(data.rows("report/spend", seconds=seconds)) if seconds else "") + data.table("cost")


def _chart(points: Sequence[Record]) -> str:
    times, usd = [0, *(point["t"] for point in points)], [0, *(point["usd"] for point in points)]
    with canvas(1.7) as figure:
        axes = figure.subplots()
        axes.fill_between(times, usd, color=COLOURS["series0"], alpha=0.12, linewidth=0)
        axes.plot(times, usd, color=COLOURS["series0"], linewidth=1.4)
        axes.set(ylabel="US dollars so far", ylim=(0, None))
        axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_formatter("{x:,g}")
        time_axis(axes, 0, times[-1])
        return inline(figure, "Spend over time")
