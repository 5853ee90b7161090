"""Where the tracked domains stand: over time, now, and in each place."""

import math
import re
from collections.abc import Sequence

from matplotlib.ticker import MaxNLocator

from querymill.sinks.report.charts import COLOURS, MAX_SERIES, canvas, inline
from querymill.sinks.report.data import ReportData
from querymill.sinks.report.markup import Record, callout, legend, note, pair, small, table, text
from querymill.stages.text import printable

_LISTED = 24
_IGNORED = re.compile("no (location|device)")
_STANDING = ("domain", "mean_position", "found", "in_top_3", "voice_pct")
_MOVES = ("up", "down", "new", "lost")
_GAPS = ("cached", "failed", "pending")
_TICK_CHARACTERS = 52  # that fit under a chart


def render(data: ReportData) -> str:
    if not data.tracks or not (now := data.rows("report/positions")):
        return ""
    html = ""
    if not data.domains_named:
        html += note("These are the domains with the most hits. `--set domain=a,b` names others.")
    if len(names := [each["snapshot"] for each in data.snapshots]) > 1:
        series = data.rows("report/position_series", MAX_SERIES)
        html += legend((each["domain"], f"series{n}", "line") for n, each in enumerate(series))
        html += pair(_mean_chart(names, series) + _top_chart(names, series))
        more = f" They show the first {MAX_SERIES} domains." if len(now) > MAX_SERIES else ""
        html += note(f"Read the charts together: entering a search low down worsens a domain's mean.{more}")
        html += _gaps(data.rows("report/coverage"))
    return html + _standings(now)


def by_place(data: ReportData) -> str:
    if not data.tracks or len(places := data.rows("report/places", _LISTED + 1)) < 2:
        return ""
    head = "".join(f'<th class="number">{text(each["domain"])}</th>' for each in places[0]["domains"])
    body = "".join(map(_place, places[:_LISTED]))
    ignored = (each["kind"] for each in data.rows("warnings") if _IGNORED.search(each["kind"]))
    more = f" These are the {_LISTED} with the most searches." if len(places) > _LISTED else ""
    return (
        "".join(callout(f"Warning: {kind}.") for kind in ignored)
        + f'<div class="scroll"><table><thead><tr><th></th>{head}</tr></thead>'
        + f"<tbody>{body}</tbody></table></div>"
        + note(f"The latest mean position, and in how many of the searches the domain was found.{more}")
    )


def snapshots(data: ReportData) -> str:
    if not data.is_glob:
        return ""
    rows = data.rows("report/coverage", _LISTED + 1)
    return table(rows[:_LISTED]) + (note(f"The latest {_LISTED}.") if len(rows) > _LISTED else "")


def _standings(now: Sequence[Record]) -> str:
    shown = [*_STANDING, *(_MOVES if now[0]["compared"] else ())]
    answered = f"{now[0]['answered']:,} searches answered"
    return (
        f"<h3>{text(now[0]['snapshot'] or 'This run')} {small(answered)}</h3>"
        + table([{name: each[name] for name in shown} for each in now])
        + note("A position is the domain's best in a search. For share of voice, a hit counts 1 / position.")
    )


def _place(place: Record) -> str:
    cells = f'<td class="long">{text(place["place"] or "Any place")} {small(place["device"])}</td>'
    for domain in place["domains"]:
        mean = f"{domain['mean']:.1f}" if domain["found"] else "–"
        found = f"({domain['found']:,} of {place['searches']:,})"
        cells += f'<td class="number">{mean} {small(found)}</td>'
    return f"<tr>{cells}</tr>"


def _gaps(coverage: Sequence[Record]) -> str:
    """Snapshots whose points rest on fewer searches than were asked for."""
    gaps = [
        f"Of the {each['searches']:,} searches in {each['snapshot']}: "
        + ", ".join(f"{each[name]:,} {name}" for name in _GAPS if each[name])
        + "."
        for each in coverage
        if each["fresh"] < each["searches"]
    ]
    if not gaps:
        return ""
    more = f" Earlier snapshots with gaps: {len(gaps) - 3:,}." if len(gaps) > 3 else ""
    advice = " `run --max-age 0` buys fresh answers." if coverage[0]["cached"] else ""
    left_out = "These are left out of the charts, and of the gains and losses."
    return callout(f"{' '.join(gaps[:3])}{more} {left_out}{advice}")


def _mean_chart(names: Sequence[str], series: Sequence[Record]) -> str:
    deepest = max((value for each in series for value in each["mean_position"] if value), default=10)
    return _chart(
        "Mean position, where found",
        names,
        [each["mean_position"] for each in series],
        (math.ceil(deepest) + 0.3, 0.7),
        "",
    )


def _top_chart(names: Sequence[str], series: Sequence[Record]) -> str:
    highest = max((value for each in series for value in each["top_10_pct"] if value), default=100)
    top = min(100, highest * 1.2)
    return _chart(
        "Searches with a top 10 position",
        names,
        [each["top_10_pct"] for each in series],
        (-0.03 * top, 1.03 * top),
        "%",
    )


def _chart(
    title: str,
    names: Sequence[str],
    lines: Sequence[Sequence[float | None]],
    limits: tuple[float, float],
    unit: str,
) -> str:
    labels = [printable(name if len(name) <= 16 else f"…{name[-15:]}") for name in names]
    step = math.ceil(len(labels) * (max(map(len, labels)) + 2) / _TICK_CHARACTERS)
    ticks = range(len(labels) - 1, -1, -step)
    with canvas(2.7, 4.6) as figure:
        axes = figure.subplots()
        for n, line in reversed(list(enumerate(lines))):  # the first is drawn on top
            values = [math.nan if value is None else value for value in line]
            axes.plot(
                values,
                "o-",
                color=COLOURS[f"series{n}"],
                linewidth=1.8,
                markersize=4 if len(names) < 30 else 2,
            )
        axes.set_xticks(ticks, [labels[tick] for tick in ticks])
        axes.set(xlim=(-0.3, len(names) - 0.7), ylim=limits)
        axes.yaxis.set_major_locator(MaxNLocator(8, steps=[1, 2, 5, 10], integer=True))
        axes.yaxis.set_major_formatter("{x:g}" + unit)
        return f"<div><h3>{title}</h3>{inline(figure, f'{title}, by snapshot')}</div>"
