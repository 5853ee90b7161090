"""`export --pick`: gives each row's stored evidence to a rule, and makes columns of what it picks."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from duckdb import DuckDBPyConnection

from querymill.sinks.export.listing import (
    AddedColumns,
    ColumnType,
    ExportedHit,
    ExportedSearch,
    ListedRow,
    Listing,
)
from querymill.sinks.export.text import free_name
from querymill.stages.errors import UsageError
from querymill.stages.pick.records import Evidence, Found, Pick, blank
from querymill.stages.pick.rules import parse_rule
from querymill.stages.pick.website import country_name, pick_website, recurrence
from querymill.stages.urls import canonical

Picks: TypeAlias = str | Sequence[str] | Mapping[str, str] | None

_COLUMNS: dict[str, ColumnType] = {
    "url": "url",
    "domain": "text",
    "confidence": "text",
    "reason": "text",
    "other": "url",
}
_HITS = 1000  # of a search, that a rule looks at
_TEXT = 20_000  # characters of a page
_NO_HITS = {"empty": "the search found nothing", "failed": "the search failed", "pending": "not searched yet"}
# A list may be an earlier export, whose verdicts and hits say nothing of the row itself.
_EXPORTED = re.compile(r"(^|_)(confidence|reason|other|status|error|(url|title|snippet)_\d+)_*$")
# In any other column, "DE" may be Delaware.
_COUNTRY = re.compile(r"country|\b(land|pays|pa[ií]s|paese)\b", re.IGNORECASE)
_PANELS = "SELECT query_id, url, title FROM features WHERE kind = 'knowledge_panel' AND url IS NOT NULL"
_SEARCHES = "SELECT count(DISTINCT hash(lower(query))) FROM queries WHERE label IS NOT DISTINCT FROM $label"
_RECURRING = """
SELECT domain, count(*) AS searches FROM (
    SELECT DISTINCT domain, search FROM results
    JOIN (SELECT query_id, hash(lower(query)) AS search FROM queries WHERE label IS NOT DISTINCT FROM $label)
    USING (query_id) WHERE rank <= 20
) GROUP BY domain HAVING searches > 1 ORDER BY searches DESC, domain LIMIT 50000
"""


class Picker:
    """One `--pick`. `counts` has the rows at each confidence once the export is done."""

    def __init__(self, text: str) -> None:
        name, equals, rule = text.partition("=")
        self.name, rule = (name.strip(), rule) if equals and "/" not in name else ("", text)
        self.counts = Counter[str]()
        self._text = text
        try:
            self._rule = parse_rule(rule)
        except ValueError as error:
            raise UsageError(f'--pick "{text}": {error}') from None
        self._label: str | None = None
        self._name_column: str | None = None
        self._recurrence: dict[str, float] = {}
        self._fields: list[str] = []  # of the picked hit, such as a paper's DOI

    def columns(self, db: DuckDBPyConnection, listing: Listing) -> AddedColumns:
        self._label = label = self._template(list(listing.labels))
        self.name = self.name or label or ""
        self._name_column = next(iter(listing.template_columns(label)), None)
        columns = dict(_COLUMNS)
        if self._rule is not pick_website:  # which gives a home page, and not a hit
            self._fields = list(listing.hit_fields)
            columns |= {free_name(name, _COLUMNS): kind for name, kind in listing.hit_fields.items()}
        types = {f"{self.name}_{name}" if self.name else name: kind for name, kind in columns.items()}
        if self._rule is pick_website:
            [(searches,)] = db.execute(_SEARCHES, {"label": label}).fetchall()
            recurring = db.execute(_RECURRING, {"label": label}).fetchall()
            self._recurrence = {domain: recurrence(count - 1, searches) for domain, count in recurring}
        return AddedColumns(types, self._fill, _PANELS, hits=_HITS, with_text=True)

    def tally(self) -> str:
        counts = ", ".join(f"{self.counts[each]:,} {each}" for each in ("high", "medium", "low", "blank"))
        unsure = self.counts.total() - self.counts["high"]
        return f"{self.name or 'Picks'}: {counts}." + f" To check: {unsure:,}." * (unsure > 0)

    def _template(self, labels: list[str | None]) -> str | None:
        """Where the folder's one search has no name, NAME only names the columns."""
        if self.name in labels:
            return self.name
        if len(labels) <= 1 and not (self.name and any(labels)):
            return labels[0] if labels else None
        names, rule = ", ".join(filter(None, labels)), self._text.removeprefix(f"{self.name}=")
        problem = f'no template "{self.name}"' if self.name else "several templates"
        raise UsageError(
            f'--pick "{self._text}": the folder has {problem}. Name one of {names}, as in {labels[0]}={rule}.'
        )

    def _fill(self, row: ListedRow, panels: list[tuple[Any, ...]]) -> tuple[list[object], bool]:
        search = next((each for each in row.searches if each.label == self._label), None)
        pick = self._pick(row, search, panels) if search else blank(_NO_HITS["pending"])
        self.counts[pick.confidence or "blank"] += 1
        hit = next((hit for hit in search.hits if hit.canonical_url == pick.url), None) if search else None
        return [
            *pick,
            *(hit.field(name) if hit else None for name in self._fields),
        ], pick.confidence != "high"

    def _pick(self, row: ListedRow, search: ExportedSearch, panels: list[tuple[Any, ...]]) -> Pick:
        if search.status != "ok" and not (search.status == "empty" and panels):
            return blank(_NO_HITS[search.status])
        cells = {column: str(value).strip() for column, value in row.cells.items() if value is not None}
        name = cells.pop(self._name_column, "") if self._name_column else search.query
        if not any(map(str.isalnum, name)):
            return blank("the row has no name to look for")
        details = [
            country_name(cell) if _COUNTRY.search(column) else cell
            for column, cell in cells.items()
            if not _EXPORTED.search(column)
        ]
        evidence = Evidence(
            name,
            [_found(hit) for hit in search.hits],
            [cell for cell in (*details, *map(str, row.each.values())) if cell and cell != name],
            [_found(hit) for other in row.searches if other is not search for hit in other.hits],
            [Found(*place, title or "") for _, url, title in panels if (place := canonical(url))],
            self._recurrence,
        )
        return self._rule(evidence)


def pickers(picks: Picks) -> list[Picker]:
    if isinstance(picks, Mapping):
        picks = [f"{name}={rule}" for name, rule in picks.items()]
    return [Picker(str(text)) for text in ([picks] if isinstance(picks, str) else picks or ())]


def pick_columns(pickers: Sequence[Picker], db: DuckDBPyConnection, listing: Listing) -> list[AddedColumns]:
    added = [picker.columns(db, listing) for picker in pickers]
    for name, count in Counter(picker.name for picker in pickers).items():
        if count > 1:
            raise UsageError(
                f'--pick is given {count} times for "{name or "the one search"}", and the columns would have '
                "the same names. Give each its own NAME, or export once for each rule."
            )
    return added


def _found(hit: ExportedHit) -> Found:
    parts = (
        hit.snippet,
        hit.published_at,
        *(str(hit.field(name)) for name in hit.extra or ()),
        (hit.text or "")[:_TEXT],
    )
    text, year = "\n".join(filter(None, parts)), hit.field("year")
    year = year if type(year) is int else None
    return Found(hit.canonical_url, hit.domain or "", hit.title or "", text, year)
