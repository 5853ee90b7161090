"""A folder's rows as questions: each field filled in for its row, the row's texts, and what is left to ask.

A reply is kept under a key made of the model, the field as it is shown to it, and all the row's stored texts.
So rows that are alike share one request, an added field asks only for itself, and a row is asked about again
when its pages have been read since.
"""

import hashlib
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple, TypeAlias

import msgspec
from duckdb import DuckDBPyConnection
from msgspec.structs import replace

from querymill.config.settings import Settings
from querymill.sinks.export.listing import AddedColumns, ExportedSearch, ListedRow, Listing, read_cells
from querymill.sinks.export.origin import Origin
from querymill.sinks.folder.schema import AnswerRow
from querymill.sources.columns import locate
from querymill.sources.reading import Reading
from querymill.sources.rows import field_text
from querymill.sources.templates import parse_template
from querymill.stages.ask.chat import CAP_PARAMS, Chat
from querymill.stages.ask.evidence import Evidence, StoredText
from querymill.stages.ask.fields import MOST_FIELDS, Field
from querymill.stages.ask.stage import Task
from querymill.stages.cache.stage import Cache
from querymill.stages.errors import UsageError
from querymill.stages.records import Finding
from querymill.stages.text import shown, storable

Fields: TypeAlias = str | Iterable[str] | Mapping[str, str] | None

QUERY = "query"  # in a question's braces: the row's first query, unless the list has such a column
_SUFFIXES = ("_status", "_quote", "_source")
# The other kinds are adverts, or are other people's queries, and state nothing about the row.
_FEATURES = """
SELECT query_id, url, concat_ws(chr(10), title, text) FROM features
WHERE kind NOT IN ('ad', 'related_search', 'corrected_query')
"""
_REPLIES = """
SELECT key, arg_max(status, finished_at), arg_max(evidence_tokens, finished_at)
FROM model_replies GROUP BY key
"""
_PAGES_WANTED = """
SELECT coalesce((settings ->> '$.pages.top')::INTEGER, 0) FROM runs WHERE command IS NULL
ORDER BY started_at DESC LIMIT 1
"""
_POSITIONS = "SELECT DISTINCT field, position FROM answers"


def parse_fields(given: Fields) -> list[Field]:
    """With none, each row's own query is the question."""
    if isinstance(given, Mapping):
        given = [f"{name}={question}" for name, question in given.items()]
    fields = [
        Field.parse(storable(str(text))) for text in ([given] if isinstance(given, str) else given or ())
    ]
    columns = [each.name.lower() + suffix for each in fields for suffix in ("", *_SUFFIXES)]
    if twice := next((name for name in columns if columns.count(name) > 1), None):
        raise UsageError(f"Two fields would both fill the column {twice}. Give each a name of its own.")
    if len(fields) > MOST_FIELDS:
        raise UsageError(
            f"There are {len(fields)} fields. Ask for {MOST_FIELDS} at most, and then for the rest."
        )
    return fields or [Field("answer", "text", f"{{{QUERY}}}")]


class RowQuestions(NamedTuple):
    answers: list[AnswerRow]  # one for each field, pending where it has a key
    task: Task
    beyond_limit: bool
    searched: bool  # none of its searches or pages is pending


class Questions:
    """Copies what it needs of a folder into temporary files, and can then go through the rows repeatedly."""

    def __init__(self, fields: Sequence[Field], settings: Settings, cache: Cache | None) -> None:
        self._fields, self._settings = fields, settings
        self._templates = [parse_template(f"The field {each.name}", each.question) for each in fields]
        self._model = settings.model.name if settings.model else None
        self.chat = chat if settings.model and isinstance(chat := settings.model.provider, Chat) else None
        self.evidence_tokens = self.chat.settings.evidence_tokens if self.chat else 0
        self._cache = cache if self.chat else None
        self._keys = sqlite3.connect("")  # a file with no name, which goes however the process ends
        self._listing: Listing | None = None

    def load(self, db: DuckDBPyConnection, name: str) -> None:
        self._listing = listing = Listing(db, Origin())
        if not listing.recorded:
            raise UsageError(
                f"{name}: has no record of its list, so there are no rows to ask about. Nothing was sent. "
                "Give its `querymill run` command again, which buys nothing twice."
            )
        (self._pages,) = db.execute(_PAGES_WANTED).fetchone() or (0,)
        names = list(listing.columns)
        wanted = [field.column for template in self._templates for field in template.fields]
        found = locate(
            Reading(name, needed=[each for each in wanted if each != QUERY or QUERY in names]), names
        )
        self._columns = {column: names[at] for column, at in found.items()}
        self._positions: dict[str, int] = dict(db.execute(_POSITIONS).fetchall())
        for each in self._fields:
            self._positions.setdefault(each.name, max(self._positions.values(), default=0) + 1)
        self._keys.execute("CREATE TABLE replies (key PRIMARY KEY, status, evidence_tokens)")
        self._keys.execute("CREATE TABLE seen (key PRIMARY KEY)")
        self._keys.executemany(
            "INSERT INTO replies VALUES (?, ?, ?)", iter(db.execute(_REPLIES).fetchone, None)
        )
        beside = [_FEATURES, "SELECT query_id, cells FROM inputs"]
        added = [AddedColumns({}, lambda _, records: (records, False), sql) for sql in beside]
        listing.load(None, with_text=True, added=added)

    def close(self) -> None:
        self._keys.close()
        if self._listing:
            self._listing.close()

    def rows(self) -> Iterator[RowQuestions]:
        assert self._listing
        self._keys.execute("DELETE FROM seen")
        limit = self._settings.limit
        for count, (_, group) in enumerate(groupby(self._listing.rows(), attrgetter("number"))):
            parts = list(group)  # one for each combination of --each
            searches = [search for part in parts for search in part.searches]
            task = Task(searches[0].query_id, _evidence(parts))
            searched = all(map(self._is_done, searches))
            beyond = limit is not None and count >= limit
            answers = list(self._answers(parts[0], task.evidence, searched))
            for field, answer in zip(self._fields, answers, strict=True):
                if answer.key and not beyond:
                    self._add(task, answer.key, replace(field, question=answer.question))
            yield RowQuestions(answers, task, beyond, searched)

    def _is_done(self, search: ExportedSearch) -> bool:
        """To ask before its pages are in would be to pay twice."""
        pages = search.hits[: self._pages]
        return search.status != "pending" and all(
            hit.text_source == "page" or hit.page_error for hit in pages
        )

    def _answers(self, row: ListedRow, evidence: Evidence, searched: bool) -> Iterator[AnswerRow]:
        stored: Any = row.added[1][0][0]
        cells = read_cells(stored[1])
        about = _digest(self._identity, evidence.queries, [(each.url, each.text) for each in evidence.texts])
        for field, template in zip(self._fields, self._templates, strict=True):
            finding, question, texts, used = Finding("pending"), None, [], dict[str, Any]()
            try:
                for part in template.fields:
                    if column := self._columns.get(part.column):
                        used |= {column: cells[column]} if column in cells else {}
                    texts.append(field_text(part, row.cells.get(column) if column else evidence.queries[0]))
                question = " ".join(template.fill(texts).split())
            except ValueError as error:
                finding = Finding(
                    "failed", reason=f"The cell {shown(part.column)} {error}. Correct the list."
                )
            if question is not None and not searched:
                finding.reason = "Its searches or pages are not all done."
            elif question is not None and not evidence.texts:
                finding = Finding(
                    "not_found", reason="The row has no text: its searches were empty or failed."
                )
            yield AnswerRow(
                row_number=row.number,
                query_id=row.searches[0].query_id,
                field=field.name,
                finding=finding,
                model=self._model,
                cost_usd=0.0,
                type=field.type,
                question=question,
                position=self._positions[field.name],
                key=None if finding.reason else _digest(about, field.name, field.type, question),
                cells=msgspec.json.encode(used).decode() if used else None,
            )

    @property
    def _identity(self) -> object:
        """What can change a model's answer. The room that it has to answer in cannot."""
        if not self.chat:
            return None
        settings = self.chat.settings
        params = {name: value for name, value in settings.params.items() if name not in CAP_PARAMS}
        return self.chat.base_url, settings.model, params

    def _add(self, task: Task, key: str, field: Field) -> None:
        """Put a field in the task, unless its reply is in the folder or an earlier row asks for it."""
        known = self._keys.execute(
            "SELECT status, evidence_tokens FROM replies WHERE key = ?", (key,)
        ).fetchone()
        if known and self._stands(task, *known):
            return
        if self._keys.execute("INSERT OR IGNORE INTO seen VALUES (?)", (key,)).rowcount:
            reply = self._cache.reply(key) if self._cache else None
            if reply and self._stands(task, reply.finding.status, reply.evidence_tokens):
                task.cached.append(replace(reply, cost_usd=0.0))
            else:
                task.fields[key] = field

    def _stands(self, task: Task, status: str, evidence_tokens: int) -> bool:
        """A blank is asked for again if the model would now be shown more of the row's texts."""
        if status == "failed":
            return not self._settings.retry_failed
        return status == "ok" or min(self.evidence_tokens, task.evidence.tokens) <= evidence_tokens


def _evidence(parts: list[ListedRow]) -> Evidence:
    """The features, which are made to answer; then the hits of all searches, by rank."""
    searches = [search for part in parts for search in part.searches]
    features: list[Any] = [record for part in parts for record in part.added[0][0]]
    texts = [StoredText(url, text) for _, url, text in features]
    hits = sorted((hit for search in searches for hit in search.hits), key=attrgetter("rank"))
    for hit in hits:
        texts += [StoredText(hit.url, text, hit.title) for text in (hit.title, hit.snippet) if text]
        if isinstance(hit.text, str):
            markdown = hit.content_type in ("text/html", "text/markdown", None)
            texts.append(StoredText(hit.url, hit.text, hit.title, page=True, markdown=markdown))
    distinct = {(each.url, each.text): each for each in texts if each.text.strip()}
    urls = dict.fromkeys([hit.url for hit in hits] + [url for _, url, _ in features if url])
    return Evidence(
        list(dict.fromkeys(search.query for search in searches)), list(distinct.values()), list(urls)
    )


def _digest(*values: object) -> str:
    return hashlib.sha256(msgspec.json.encode(values, order="deterministic")).hexdigest()[:32]
