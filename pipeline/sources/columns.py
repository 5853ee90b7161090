"""Which column is which: by the user's word, by its name, or by what it holds."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal, TypeAlias

import msgspec

from querymill.sources.reading import Reading, Table, is_missing
from querymill.stages.options import OPTIONS, ROLES
from querymill.stages.records import Row
from querymill.stages.text import shown

Kind: TypeAlias = Literal["empty", "number", "date", "flag", "code", "url", "other", "same", "text"]


def fold(name: str) -> str:
    """A column's name without its case, accents and punctuation."""
    name = re.sub("(?<=[a-z])(?=[A-Z][a-z]|ID)", " ", name[:100])
    bare = "".join(c for c in unicodedata.normalize("NFKD", name.casefold()) if not unicodedata.combining(c))
    return " ".join(re.findall(r"[^\W_]+", bare)) or name.strip()


def _names(text: str) -> frozenset[str]:
    return frozenset(fold(name) for name in text.split(","))


# The first group with a match wins. Two matches in one group are a question for the user.
_QUERY_NAMES = (
    _names("query"),
    _names(
        "queries, search query, search queries, top queries, query text, query string, search term,"
        "search terms, searchterm, search phrase, search string, search text, suchanfrage, suchanfragen,"
        "häufigste suchanfragen, suchbegriff, suchbegriffe, requête, requêtes, requêtes les plus fréquentes,"
        "terme de recherche, termes de recherche, consulta, consultas, consultas principales,"
        "término de búsqueda, termo de pesquisa, termine di ricerca, zoekopdracht, zoekterm, zapytanie,"
        "dotaz, sorgu, sökfråga, sökterm, запрос, запросы, поисковый запрос, запит, クエリ, 検索クエリ,"
        "上位のクエリ, 検索語句, 検索語, 查询, 查詢, 搜索词, 검색어, 쿼리"
    ),
    _names(
        "keyword, keywords, key word, keyphrase, keyword text, question, questions, schlüsselwort, stichwort,"
        "frage, fragen, mot clé, mots clés, palabra clave, palabras clave, pregunta, preguntas,"
        "palavra chave,"
        "pergunta, parola chiave, parole chiave, domanda, zoekwoord, trefwoord, vraag, słowo kluczowe, fraza,"
        "pytanie, klíčové slovo, anahtar kelime, sökord, søgeord, søkeord, hakusana, kata kunci, từ khóa,"
        "ключевое слово, ключевые слова, фраза, вопрос, キーワード, 検索キーワード, 質問, 关键词, 关键字,"
        "關鍵字, 问题, 키워드, 질문"
    ),
    _names("q, kw, search, searches, term, terms, phrase, prompt, problem, suche, recherche, búsqueda"),
    _names("text, input"),
)
_SURE = 3  # the groups before this one hold words that are hardly ever a query themselves
_QUERY_WORDS = _names("query, queries, keyword, keywords, question, questions")
_ID_NAMES = (
    _names("query id, queryid, qid, question id, keyword id, topic id"),
    _names("id"),
    _names("uid, uuid, row id, identifier, #, nr, no"),
)
_INDEX_NAMES = _names(", unnamed 0, index, index level 0")
_NOT_QUERIES = _names(", ".join(ROLES[1:]) + ", lang, locale, currency").union(*_ID_NAMES)

_KINDS = re.compile(
    r"""(?P<empty>|-+|–|—|n/?a|\#(n/a|\w+[!?]|div/0!)|null|none|nan|\\N)
    |(?P<date>\d{1,4}(?P<dash>[-/.])\d{1,2}(?P=dash)\d{1,4}([T ,]+\d[\d:.,+Z -]*([AP]M|UTC)?)?
        |\d\d?:\d\d(:\d\d)?)
    |(?P<number>[-+\u2212(<>~$€£¥₹\s]*[.,]?\d[\d.,'’\s]*(e[-+]?\d+)?[km]?([-–\s]+\d[\d.,]*[km]?)?[%$€£)\s]*
        |-?(∞|inf|infinity))
    |(?P<flag>true|false|yes|no|wahr|falsch)
    |(?P<code>[a-z_.:\#/-]*\d[a-z\d_.:\#/-]*|(?-i:[A-Z]{2,3}|[a-z]{2}([-_][A-Za-z]{2})?))
    """,
    re.IGNORECASE | re.VERBOSE,
)
# A list or an object that was written into a cell is "other". "[exact match]" is text.
_LONG_KINDS = re.compile(
    r"""(?P<url>(?i:https?)://\S+)|(?P<other>[\[{]\s*(u?["'\[{].*|[-\d., ]*)[\]}])""", re.DOTALL
)


def kind(cell: str) -> Kind:
    """What sort of value a cell holds."""
    cell = cell.strip()
    found = _LONG_KINDS.fullmatch(cell) or (len(cell) <= 64 and _KINDS.fullmatch(cell))
    return found.lastgroup if found else "text"  # type: ignore[return-value]


def column_kind(cells: Sequence[object]) -> Kind:
    """What sort of values a column holds. A few odd ones do not count, nor does one stock word."""
    kinds = list(map(_value_kind, cells))
    counts = Counter(kinds)
    words = {cell for cell, its in zip(cells, kinds, strict=True) if its == "text"}
    if len(words) == 1 and (counts["text"] > 1 or counts["number"] > 1):
        counts["same"] = counts.pop("text")
    del counts["empty"]
    if not counts:
        return "empty"
    if counts["text"] * 5 > counts.total():
        return "text"
    return "code" if counts["code"] * 5 > counts.total() else counts.most_common(1)[0][0]


def _value_kind(value: object) -> Kind:
    if isinstance(value, str):
        return kind(value)
    if isinstance(value, bytes):
        return kind(value[:200].decode(errors="replace"))
    if is_missing(value):
        return "empty"
    return "number" if isinstance(value, int | float) and not isinstance(value, bool) else "other"


def names_query(name: str, *, surely: bool = False) -> bool:
    """Whether a column of queries would go by this name."""
    folded = fold(name)
    return any(folded in group for group in _QUERY_NAMES[: _SURE if surely else None])


def names_id(name: str) -> bool:
    folded = fold(name)
    return any(folded in group for group in _ID_NAMES)


def locate(reading: Reading, names: Sequence[str], *, named: bool = True) -> dict[str, int]:
    """The position of each column that is needed. A list's only column also goes by "query"."""
    return {
        name: 0 if name == "query" and len(names) == 1 else _find(reading, None, name, names, named)
        for name in reading.needed
    }


def assign(
    reading: Reading, names: Sequence[str], columns: Sequence[Sequence[object]], *, named: bool = True
) -> dict[str, int]:
    """Return the position of the column for each role, given each one's first values, and describe them."""
    kinds = list(map(column_kind, columns))
    roles = {role: _find(reading, role, name, names, named) for role, name in reading.columns.items()}
    free = {n: fold(name) if named else "" for n, name in enumerate(names) if n not in roles.values()}
    if "query" not in roles and not reading.templated:
        needed = locate(reading, names, named=named).values()
        others = {n: name for n, name in free.items() if n not in needed}
        known = _by_name(others, kinds)
        at = roles["query"] = _only(reading, names, known or _by_content(others, kinds), named)
        del free[at]
        reading.guessed = not known and len(names) > 1
        if reading.guessed:
            column = shown(names[at]) if named and names[at] else reading.margin + at + 1
            first = ", ".join(shown(cell) for cell in columns[at][:3])
            message = f"the column {column} is a guess at the queries. It starts with {first}."
            reading.warn("guess", f"{message} If that is wrong, use --column query=NAME.")
    if "id" not in roles and (found := _guess_id(kinds, free)) is not None:
        roles["id"] = found
    for role in ROLES:
        if role in roles:
            name, number = names[roles[role]], reading.margin + roles[role] + 1
            reading.notes.append(f"{role} from {shown(name) if name and named else f'column {number}'}")
    for n, folded in free.items():
        if folded in ("priority", "tenant") and folded not in roles:
            advice = f"To obey it, add --column {folded}={names[n]}."
            reading.warn(folded, f"the column {shown(names[n])} is carried in extra, not obeyed. {advice}")
    return roles


def _find(reading: Reading, role: str | None, wanted: str, names: Sequence[str], named: bool) -> int:
    first = reading.margin + 1  # the number of the first column
    exact = [n for n, name in enumerate(names) if wanted == (name if named else f"column_{n + first}")]
    found = exact or [n for n, name in enumerate(names) if named and fold(name) == fold(wanted)]
    if len(found) == 1:
        return found[0]
    if not found and re.fullmatch("[0-9]{1,6}", wanted) and 0 <= int(wanted) - first < len(names):
        return int(wanted) - first
    if found:
        numbers = " or ".join(
            f"--column {role}={n + first}" if role else f"{{{n + first}}}" for n in found[:5]
        )
        raise reading.error(f"{len(found)} columns are called {shown(wanted)}. Choose with {numbers}.")
    there = (
        f"found: {listed(names)}" if named else f"columns {first} to {first + len(names) - 1}, no header row"
    )
    what = f"--column {role}=NAME" if role else "the name"
    raise reading.error(f"no column {shown(wanted)} ({there}). Correct {what}.")


def _by_name(free: dict[int, str], kinds: Sequence[Kind]) -> list[int]:
    """The columns with the best of the known names. Figures and lists yield to words under a lesser name."""
    ranked = [[n for n in free if free[n] in group] for group in _QUERY_NAMES]
    ranked.append(
        [n for n in free if free[n].rpartition(" ")[2] in _QUERY_WORDS and kinds[n] in ("text", "same")]
    )
    worded = [[n for n in found if kinds[n] not in ("number", "date", "flag", "other")] for found in ranked]
    sure = next(filter(None, ranked[:_SURE]), [])
    if len(sure) == 1 and kinds[sure[0]] == "number":  # postcodes, or only the ids of the queries?
        return sure + [n for found in worded[:-1] for n in found]
    return sure if len(sure) == 1 else next(filter(None, worded), [])


def _by_content(free: dict[int, str], kinds: Sequence[Kind]) -> list[int]:
    """The columns of words, or else those of whatever else can be searched for."""
    possible = [n for n, name in free.items() if name not in _NOT_QUERIES] or list(free)
    found = [n for n in possible if kinds[n] == "text"] or [
        n for n in possible if kinds[n] in ("code", "url", "same")
    ]
    return possible if len(kinds) == 1 else found


def _only(reading: Reading, names: Sequence[str], found: list[int], named: bool) -> int:
    if len(found) == 1:
        return found[0]
    cause = "more than one column could hold the queries" if found else "no column seems to hold queries"
    if not named:
        raise reading.error(
            f"{cause} (the first row has {listed(names, found)}). Choose with --column query=NAME, or give "
            "the column's number if there is no header. If each line is one query, use --format text."
        )
    advice = 'Choose with --column query=NAME, or make queries of columns with --query "{NAME} words".'
    raise reading.error(f"{cause} ({listed(names, found)}). {advice}")


def _guess_id(kinds: Sequence[Kind], free: dict[int, str]) -> int | None:
    for group in _ID_NAMES:
        for n, name in free.items():
            if name in group and (group is not _ID_NAMES[-1] or kinds[n] in ("number", "code")):
                return n
    return 0 if free.get(0) in _INDEX_NAMES and kinds[0] in ("number", "code") else None


def listed(names: Sequence[str], positions: Sequence[int] = ()) -> str:
    """Some names, or all, for a message."""
    some = [shown(names[n]) if names[n] else f"column {n + 1}" for n in positions or range(len(names))]
    return ", ".join(some[:60]) + (", …" if len(some) > 60 else "")


_REMEMBERED = 100_000  # searches, from the start of the list; every later one is compared with them
_ROLES = {fold(role): role for role in OPTIONS if role != "type"}
_ROLES |= dict.fromkeys(("city", "region", "geo", "place", "location name", "standort"), "location")
_ROLES |= dict.fromkeys(("market", "country code", "gl", "database", "land"), "country")
_ROLES |= dict.fromkeys(("lang", "language code", "hl", "locale", "sprache"), "language")
_ROLES |= dict.fromkeys(("platform", "device type", "device category", "gerat"), "device")


def warn_of_merged_rows(reading: Reading, table: Table, rows: Iterator[Row]) -> Iterator[Row]:
    """The same rows, with a warning if equal searches differ in a column that is named like an option."""
    roles = {
        name: role
        for name in table.names
        if (role := _ROLES.get(fold(str(name))))
        and role not in table.roles
        and name not in table.roles.values()
    }
    return _compared(reading, roles, rows) if roles else rows


def _compared(reading: Reading, roles: dict[str, str], rows: Iterator[Row]) -> Iterator[Row]:
    seen: dict[int, list[int]] = {}
    for row in rows:
        if row.extra and not row.problem:
            cells = msgspec.json.decode(row.extra)
            search = hash((row.query.casefold(), row.label, str(row.options)))
            values = [hash(str(cells.get(name)).strip().casefold()) for name in roles]
            first = seen.setdefault(search, values) if len(seen) < _REMEMBERED else seen.get(search, values)
            for (name, role), was, now in zip(roles.items(), first, values, strict=True):
                if was != now:
                    flag = f"--column {role}={shown(name) if ' ' in name else name}"
                    message = (
                        f"{shown(row.query)} comes again with another {shown(name)}, but that column is not "
                        f"obeyed, so the rows are one search. To search for each, add {flag}."
                    )
                    reading.warn(f"merged {name}", message, row.line)
        yield row
