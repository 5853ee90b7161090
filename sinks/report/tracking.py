"""The sections on the tracked sites: how they moved, where they stand, and what the figures rest on."""

import re
from collections.abc import Sequence

from querymill.sinks.report.charts import MAX_SERIES, colour, trend_chart
from querymill.sinks.report.data import ReportData
from querymill.sinks.report.markup import (
    Record,
    callout,
    grid,
    legend,
    link,
    note,
    pair,
    small,
    table,
    text,
    tiles,
)
from querymill.stages.text import counted

_MOVERS, _LISTED, _SEARCHES, _NAMED = 8, 24, 250, 3  # the most that are shown of each
_IGNORED = re.compile("no (location|device)")
_MOVES = ("up", "down", "new", "lost")
_GAPS = ("cached", "failed", "pending")


def headline(data: ReportData) -> str:
    """The first site's latest figures, and how far each has moved since the snapshot before."""
    latest = data.rows("report/coverage", 1)[0]
    gaps = sum(latest[name] for name in _GAPS)
    listed = counted(latest["searches"], "search")
    html = callout(f"{gaps:,} of the {listed} had no fresh answer at the last check.") if gaps else ""
    if not any(each["in_trend"] for each in data.rows("report/standings")):
        return html  # the trend's last figures are not those of today
    points = [each for each in data.trend(data.sites[0]) if each["answered"]]
    now, before = points[-1], points[-2] if len(points) > 1 else None
    reach, reach_name = _reach(points)
    figures = []
    for name, column, form, sign in [
        ("Share of voice", "share_pct", "{:.2f}%", 1),
        ("Mean position", "mean_position", "{:.1f}", -1),
        ("Searches in the top 3", "top_3", "{:,}", 1),
        (reach_name, reach, "{:,}", 1),
    ]:
        if (value := now[column]) is None:
            continue
        remark = f"over {counted(now['answered'], 'search')}"
        if before and before[column] is not None:
            arrow = "▲" if sign * (value - before[column]) > 0 else "▼"
            was = form.format(before[column])
            remark = "no change" if was == form.format(value) else f"{arrow} from {was}"
            if column == "mean_position" and now["searches"] != before["searches"]:
                # Losing a low position improves a mean, which is no gain.
                remark = f"in {counted(now['searches'], 'search')}; was {was} in {before['searches']:,}"
        figures.append((name, form.format(value), remark))
    return html + tiles(figures)


def gains_and_losses(data: ReportData) -> str:
    """Of every tracked site, or for a client of the first."""
    if not any(each["compared"] for each in data.rows("report/standings")):
        return ""
    sites = 1 if data.client else len(data.sites)
    gains, losses = (data.rows("report/movers", _MOVERS, sign=sign, sites=sites) for sign in (1, -1))
    if not gains and not losses:
        return note("No position moved.")
    now = (gains + losses)[0]["snapshot"]
    earlier = ", ".join(dict.fromkeys(each["compared_with"] for each in gains + losses))
    if sites == 1:  # it need not be named in each row
        gains, losses = ([each | {"site": None} for each in moves] for moves in (gains, losses))
    both = _moves("Biggest gains", gains, "gain") + _moves("Biggest losses", losses, "loss")
    return note(f"In {now}, against each search's last fresh answer ({earlier}).") + pair(both)


def _moves(title: str, moves: Sequence[Record], kind: str) -> str:
    rows = "".join(
        f"<tr><td>{text(move['query'], 150)}{small(move['site'], move['setting'], _featured(move))}</td>"
        f'<td class="number">{move["previous_position"] or "–"} → {move["position"] or "–"}</td>'
        f'<td class="number {kind}">{_size(move)}</td></tr>'
        for move in moves
    )
    listing = f'<table class="moves">{rows}</table>' if rows else note("None.")
    return f"<div><h3>{title}</h3>{listing}</div>"


def _featured(row: Record) -> str | None:
    return "featured snippet" if row["featured"] else None


def _size(move: Record) -> str:
    if change := move["change"]:
        return f"{'▲' if change > 0 else '▼'} {abs(change)}"
    return move["movement"] if move["movement"] in ("new", "lost") else ""


def positions(data: ReportData) -> str:
    html = ""
    if not data.sites_named and not data.client:
        html += note("These are the domains with the most hits. `--set domain=a,b` names others.")
    coverage = data.rows("report/coverage")
    if len(coverage) > 1:
        html += _basis(data, coverage) + _charts(data)
    if not (now := data.rows("report/standings")):
        return html
    shown = [
        "domain",
        "mean_position",
        "found",
        "in_top_3",
        "voice_pct",
        *(_MOVES if now[0]["compared"] else ()),
    ]
    basis = f"{counted(now[0]['answered'], 'search')}" + (
        f", to position {now[0]['depth']}" * bool(now[0]["depth"])
    )
    weight = f", times the search's {data.volume}" if data.volume else ""
    return (
        f"{html}<h3>{text(now[0]['snapshot'] or 'This run')} {small(basis)}</h3>"
        + table([{name: each[name] for name in shown} for each in now])
        + note(
            "A position is the site's best in a search, and a featured snippet is position 1. "
            f"For share of voice, a hit counts 1 / position{weight}."
        )
    )


def _charts(data: ReportData) -> str:
    trends = [data.trend(site) for site in data.sites[:MAX_SERIES]]
    if not any(each["answered"] for each in trends[0]):
        return ""
    names = [each["snapshot"] for each in trends[0]]
    reach, reach_name = _reach(trends[0])
    shares, means = (
        [[each[name] for each in trend] for trend in trends] for name in ("share_pct", "mean_position")
    )
    reached = [
        [100 * each[reach] / each["answered"] if each["answered"] else None for each in trend]
        for trend in trends
    ]
    more = f" They show the first {MAX_SERIES} sites." if len(data.sites) > MAX_SERIES else ""
    return (
        legend((site, colour(n), "line") for n, site in enumerate(data.sites[:MAX_SERIES]))
        + trend_chart("Share of voice", names, shares, unit="%", width=10)
        + pair(
            trend_chart("Mean position, where found", names, means, unit="")
            + trend_chart(reach_name, names, reached, unit="%")
        )
        + note(f"Read the charts together: a mean improves when a site drops out from a low position.{more}")
    )


def _reach(trend: Sequence[Record]) -> tuple[str, str]:
    """The column and the name of the widest count that all the snapshots saw."""
    if all(each["top_10"] is not None for each in trend if each["answered"]):
        return "top_10", "Searches in the top 10"
    return "searches", "Searches in which it is found"


def _basis(data: ReportData, coverage: Sequence[Record]) -> str:
    """What the trend compares, and what it leaves out. The snapshots come latest first."""
    used = [each for each in coverage if each["compared"]]
    if not data.like_for_like:
        words = "Each snapshot is shown whole, so a change of list or depth moves these figures too."
    elif not used:
        words = "There is no trend: no search has a fresh answer from one source in each snapshot."
    elif used[0]["linked"]:
        words = (
            "Like with like. Few searches are in every snapshot, so each step compares those on both sides, "
            f"and the steps are linked to the level of {counted(used[0]['answered'], 'recent search')}."
        )
    else:
        words = (
            f"Like with like: the {counted(used[0]['answered'], 'search')} with a fresh answer in "
            f"{counted(len(used), 'snapshot')}, each to the depth that all reach."
        )
    changed = [
        f"In {each['snapshot']}: {each['added']:,} added, {each['dropped']:,} dropped."
        for each in coverage
        if each["added"] or each["dropped"]
    ]
    gaps = [
        f"Left out of the {counted(each['searches'], 'search')} in {each['snapshot']}: {_gaps(data, each)}."
        for each in coverage
        if _gaps(data, each) and data.like_for_like
    ]
    unlinked = [
        f"{each['snapshot']} has other searches or another source than the snapshots before it, so "
        + ("that step is drawn level." if each["compared"] else "it is not in the trend.")
        for each in [each for each in coverage if each["fresh"]][:-1]
        if used and used[0]["linked"] and not each["continues"]
    ]
    for sentences in (changed, gaps, unlinked):
        words += " " + " ".join(sentences[:_NAMED])
        if more := sentences[_NAMED:]:
            words += f" Likewise in {counted(len(more), 'earlier snapshot')}."
    if coverage[0]["cached"] and not data.client:
        words += " `run --snapshot` buys fresh answers."
    return callout(" ".join(words.split()))


def _gaps(data: ReportData, snapshot: Record) -> str:
    counts = {name: snapshot[name] for name in _GAPS}
    if data.client:
        counts = {"not checked": sum(counts.values())}
    counts["where a hidden link may be a tracked site's"] = snapshot["unclear"]
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)


def by_place(data: ReportData) -> str:
    if len(places := data.rows("report/places", _LISTED + 1)) < 2:
        return ""
    head = "".join(f'<th class="number">{text(each["site"])}</th>' for each in places[0]["sites"])
    ignored = {found[1] for each in data.rows("warnings") if (found := _IGNORED.search(each["kind"]))}
    more = f" These are the {_LISTED} with the most searches." if len(places) > _LISTED else ""
    return (
        "".join(
            callout(f"Some answers ignore the {name}: their source has no {name} option.")
            for name in sorted(ignored)
        )
        + grid(f"<th></th>{head}", [_place(each) for each in places[:_LISTED]])
        + note(f"The latest mean position, and in how many of the searches the site was found.{more}")
    )


def _place(place: Record) -> str:
    cells = f'<td class="long">{text(place["setting"] or "Any place")}</td>'
    for site in place["sites"]:
        mean = f"{site['mean']:.1f}" if site["found"] else "–"
        found = f"({site['found']:,} of {place['searches']:,})"
        cells += f'<td class="number">{mean} {small(found)}</td>'
    return cells


def every_search(data: ReportData) -> str:
    """The first site's latest positions, the best first."""
    if not (rows := data.rows("report/searches", _SEARCHES + 1)):
        return ""
    head = "<th>Search</th>" + "".join(
        f'<th class="number">{name}</th>' for name in ("Position", "Change", "Best")
    )
    more = note(f"These are the first {_SEARCHES}.") if len(rows) > _SEARCHES else ""
    return grid(f"{head}<th>Page</th>", [_search(each) for each in rows[:_SEARCHES]]) + more


def _search(row: Record) -> str:
    position = row["position"] or "–" if row["state"] == "fresh" else small("not checked")
    kind = "gain" if row["movement"] in ("up", "new") else "loss"
    page = link(row["url"], row["url"].partition("://")[2]) if row["url"] else ""
    return (
        f"<td>{text(row['query'], 150)} {small(row['setting'], _featured(row))}</td>"
        f'<td class="number">{position}</td>'
        f'<td class="number {kind}">{_size(row)}</td><td class="number">{row["best_position"] or "–"}</td>'
        f'<td class="long">{page}</td>'
    )


def snapshots(data: ReportData) -> str:
    """What each held, and the first site's figures in it."""
    if not data.is_glob:
        return ""
    trend = {each["snapshot"]: each for each in data.trend(data.sites[0])}
    shown = [
        "snapshot",
        "started",
        "searches",
        "added",
        "dropped",
        *(() if data.client else _GAPS),
        "compared",
    ]
    rows = [
        {name: each[name] for name in shown}
        | {
            "mean_position": trend[each["snapshot"]]["mean_position"],
            "voice_pct": trend[each["snapshot"]]["share_pct"],
        }
        for each in data.rows("report/coverage", _LISTED + 1)
    ]
    more = f" These are the latest {_LISTED} snapshots." if len(rows) > _LISTED else ""
    return table(rows[:_LISTED]) + note(f"The position and the share are those of {data.sites[0]}.{more}")
