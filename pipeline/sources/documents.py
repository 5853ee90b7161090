"""JSON Lines, JSON, TREC topic files and flat XML, each read an item at a time."""

import json
import re
from collections.abc import Iterator
from html.parser import HTMLParser
from itertools import chain, count, islice
from typing import Any
from xml.etree.ElementTree import Element, ParseError, XMLPullParser

import msgspec

from querymill.sources.columns import fold, kind, names_query
from querymill.sources.grid import read_grid
from querymill.sources.objects import Item, read_items
from querymill.sources.reading import (
    MAX_DEPTH,
    MAX_DOCUMENT,
    MAX_ROW,
    OVERSIZED,
    SAMPLE_ROWS,
    TOO_DEEP,
    TOO_LONG,
    Reading,
    Table,
    Unreadable,
    number_text,
    sampled,
)
from querymill.sources.text import TextStream

_STRING = r'"(?:[^"\\\n]|\\.)*+"'
_LOOKS_LIKE = re.compile(
    rf"\s*(\[\s*)*(\{{\s*({_STRING}\s*:|\}}|\Z))|\s*(\[\s*)+({_STRING}\s*(,|\]\s*\Z)|\]?\s*\Z)"
)
_WORDS_AFTER_OBJECT = re.compile(r'\{[^\n]*\} [\w ]+\n(?!\s*[{"])')  # a query about JSON
_SPACE = re.compile(r"[\s\ufeff]*")
_decode = msgspec.json.Decoder().decode
_lenient = json.JSONDecoder(strict=False)  # takes NaN, raw tabs and lone surrogates


def looks_like_json(head: str) -> bool:
    """Whether text starts as JSON does. "[exact match]" and "{brand} review" are queries."""
    return bool(_LOOKS_LIKE.match(head[:10_000])) and not _WORDS_AFTER_OBJECT.match(head[:10_000])


def read_json(reading: Reading, text: TextStream, suffix: str) -> Table:
    lines = [line for line in text.head.split("\n", SAMPLE_ROWS)[:SAMPLE_ROWS] if line.strip()]
    sample_size = max(1, len(lines)) if reading.streaming else SAMPLE_ROWS
    if _is_lines(reading, lines, suffix):
        reading.notes += ["JSON Lines", text.encoding]
        return read_items(reading, _line_items(text.lines()), sample_size)
    reading.notes += ["JSON", text.encoding]
    items = _JsonStream(reading, text.blocks()).items()
    first = list(islice(items, 1))
    if not (first and isinstance(first[0][1], list)):
        return read_items(reading, chain(first, items), 1 if reading.streaming else SAMPLE_ROWS)
    reading.unit = "item"  # an array of arrays is a grid, as the spreadsheet APIs give it
    rows = (value if isinstance(value, list) else [value] for _, value in chain(first, items))
    return read_grid(reading, enumerate((list(map(_cell, row)) for row in rows), 1))


def _cell(value: object) -> str:
    if isinstance(value, Unreadable):
        return OVERSIZED
    if isinstance(value, list | dict):
        return json.dumps(value)
    return "" if value is None else number_text(value)


def _is_lines(reading: Reading, lines: list[str], suffix: str) -> bool:
    if reading.format == "jsonl" or not lines:
        return True
    if lines[0].lstrip().startswith("[") or lines[0].strip() == "{":
        return False
    if suffix in (".jsonl", ".ndjson"):
        return True
    first = _value(lines[0])
    if len(lines) == 1:
        return isinstance(first, dict) and _unwrapped(reading, first) is None
    whole = sum(line[0] in '{"' and not isinstance(_value(line), Unreadable) for line in lines[:20])
    return not isinstance(first, Unreadable) or whole * 2 >= len(lines[:20])


def _line_items(lines: Iterator[str]) -> Iterator[Item]:
    for number, line in enumerate(lines, 1):
        if line and not line.isspace():
            yield number, _value(line)


def _value(line: str) -> object:
    try:
        try:
            return _decode(line)
        except (msgspec.MsgspecError, UnicodeError):
            return _lenient.decode(line.strip().lstrip("\ufeff").removesuffix(","))
    except RecursionError:
        return Unreadable(line, TOO_DEEP)
    except ValueError as error:
        return Unreadable(line, f"the line is not JSON ({_cause(error)})")


def _cause(error: ValueError) -> str:
    return (
        error.msg.removesuffix(" at") if isinstance(error, json.JSONDecodeError) else "a number is too long"
    )


class _JsonStream:
    """Arrays and objects, one after another, laid out over lines in any way."""

    def __init__(self, reading: Reading, blocks: Iterator[str]) -> None:
        self._reading, self._blocks = reading, blocks
        self._text, self._at, self._line = "", 0, 1

    def items(self) -> Iterator[Item]:
        had_array = False
        while first := self._peek():
            line = self._line
            if first == "[":
                if had_array:
                    raise self._broken("a second array starts here")
                had_array = True
                yield from self._array()
            elif isinstance(value := self._value(MAX_DOCUMENT), dict):
                inner = _unwrapped(self._reading, value)
                if inner is not None:
                    self._reading.unit = "item"
                yield from [(line, value)] if inner is None else enumerate(inner, 1)
            else:
                yield line, value

    def _array(self) -> Iterator[Item]:
        self._at += 1
        while self._peek() != "]":
            line, before = self._line, self._at
            value = self._value(MAX_DOCUMENT)
            oversized = self._at - before > MAX_ROW
            yield line, Unreadable("", TOO_LONG) if oversized else value
            if (after := self._peek()) == ",":
                self._at += 1
            elif after != "]":
                raise self._broken("expected a comma or ]" if after else "the array is cut short")
        self._at += 1

    def _peek(self) -> str:
        """Move to the next character that is not white space and return it; "" at the end."""
        while True:
            space = _SPACE.match(self._text, self._at)
            self._move(space.end() if space else self._at)
            if self._at < len(self._text):
                return self._text[self._at]
            if not self._more(1):
                return ""

    def _move(self, to: int) -> None:
        self._line += self._text.count("\n", self._at, to)
        self._at = to

    def _more(self, wanted: int) -> bool:
        blocks = []
        while wanted > 0 and (block := next(self._blocks, None)) is not None:
            blocks.append(block)
            wanted -= len(block)
        if blocks:
            self._text, self._at = self._text[self._at :] + "".join(blocks), 0
        return bool(blocks)

    def _value(self, limit: int) -> object:
        while True:
            size = len(self._text) - self._at
            wanted = size if size > 10_000 else 1  # doubling keeps the retries linear
            try:
                value, end = _lenient.raw_decode(self._text, self._at)
            except RecursionError:
                raise self._reading.error(f"{TOO_DEEP}.", self._line) from None
            except ValueError as error:
                at = getattr(error, "pos", self._at)
                cut = len(self._text) - at < 16 or "Unterminated" in str(error)
                if cut and size > limit:
                    raise self._reading.error(
                        f"one JSON value is longer than {limit:,} characters. Write it as JSON Lines.",
                        self._line,
                    ) from None
                if cut and self._more(wanted):
                    continue
                self._move(at)
                raise self._broken(_cause(error)) from None
            if isinstance(value, int | float) and end == len(self._text) and self._more(1):
                continue
            self._move(end)
            return value

    def _broken(self, cause: str) -> Exception:
        advice = "Correct it, or use --format text if each line is a query."
        return self._reading.error(f"the JSON is broken ({cause}). {advice}", self._line)


def _unwrapped(reading: Reading, document: dict[str, Any]) -> list[Any] | None:
    """The rows inside an object that wraps a whole list, or None if the object is itself a row."""
    wanted = reading.needed[0] if reading.templated else reading.columns.get("query")
    named = [key for key in document if (fold(key) == fold(wanted) if wanted else names_query(key))]
    if any(not isinstance(document[key], list | dict) for key in named):
        return None
    values = list(document.values())
    if named and all(isinstance(value, dict) for value in values):  # pandas: {column: {index: value}}
        return [
            {"": n} | {key: column.get(n) for key, column in document.items()} for n in document[named[0]]
        ]
    if isinstance(names := document.get("columns"), list) and isinstance(data := document.get("data"), list):
        return [
            dict(zip(map(str, names), row, strict=False)) if isinstance(row, list) else row for row in data
        ]
    lists = {key: value for key, value in document.items() if isinstance(value, list) and value}
    if (
        len(lists) == len(document) > 1
        and len(set(map(len, values))) == 1
        and not isinstance(values[0][0], dict)
    ):
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    chosen = [key for key in lists if key in named] or [
        key for key in lists if isinstance(lists[key][0], dict)
    ]
    if not chosen and len(lists) == len(document):
        chosen = list(lists)
    if len(chosen) == 1 and (named or len(document) == 1 or not reading.streaming):
        items: list[Any] = lists[chosen[0]]
        return (
            [{chosen[0]: item} for item in items] if wanted and named and isinstance(items[0], str) else items
        )
    if len(chosen) > 1:
        raise reading.error(
            f"holds several lists ({', '.join(chosen[:12])[:300]}). Choose with --column query=NAME, "
            "or save the one with the queries on its own."
        )
    if document and all(kind(key) in ("number", "code") and re.search(r"\d", key) for key in document):
        return [{"id": key} | (v if isinstance(v, dict) else {"query": v}) for key, v in document.items()]
    return None


_MARKUP = re.compile(
    r"\s*(<\?xml\s|<!--.*-->\s*<|<!doctype\s|<([\w:.-]+)(\s[^<>]*)?>(\s*<|.*</\2>))", re.I | re.S
)
_WORDS_AFTER_ROOT = re.compile(r"(?><([\w:.-]+)[^<>]*>.*?</\1>)\s*[^<\s]", re.S)
_HTML = re.compile(r"<(!doctype html|html|head|body|table|tr)[\s>]", re.I)
_TOPICS = re.compile(r"<top[\s>]|\A\s*<topic[\s>]", re.I)
_LABEL = re.compile(r"^(Number|Topic|Description|Narrative|Domain|Summary): ?")


def looks_like_markup(head: str) -> bool:
    """Whether text starts as markup does. "<div> or <span>" and "<div></div> has no height" are queries."""
    start = head[:10_000].strip()
    first_line = start.partition("\n")[0].rstrip()
    ends_in_words = len(head) < 10_000 and not (start.endswith(">") or first_line.endswith(">"))
    surely = _TOPICS.search(start) or re.match(r"<\?xml\s[^>]*>\s*<", start)
    never_closes = len(head) < 10_000 and not re.search("</|/>|><", start) and not _HTML.match(start)
    if not surely and (ends_in_words or never_closes or _WORDS_AFTER_ROOT.match(start)):
        return False
    return bool(_MARKUP.match(start))


def read_markup(reading: Reading, text: TextStream) -> Table:
    topics = _TOPICS.search(text.head[:2000])
    if not (topics or reading.format) and _HTML.search(text.head[:500]):
        raise reading.error("is HTML, not a query list. Give text, CSV, JSON, Parquet or a spreadsheet.")
    reading.unit = "topic" if topics else "element"
    reading.notes += [f"{'TREC topics' if topics else 'XML'}", text.encoding]
    rows = (_topics if topics else _elements)(reading, text.blocks())
    sample = sampled(rows, 1)
    fields = list(sample[0]) if sample else []
    usual = {"id": "num|number"}
    if not (reading.templated or any(names_query(name, surely=True) for name in fields)):
        usual["query"] = r"(\w\w-)?title"
    found = {role: name for role in usual for name in fields if re.fullmatch(usual[role], name, re.I)}
    reading.columns = found | dict(reading.columns)
    return read_items(reading, zip(count(1), chain(sample, rows)))


class _TopicParser(HTMLParser):
    """TREC's tags need not be closed: a field ends where the next tag starts."""

    CDATA_CONTENT_ELEMENTS = RCDATA_CONTENT_ELEMENTS = ()  # type: ignore[misc,assignment,unused-ignore]

    def __init__(self) -> None:
        super().__init__()
        self.topics: list[dict[str, str]] = []  # the last may still grow
        self._field = ""

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._field = "" if tag in ("top", "topic") else tag
        if not self._field:
            self.topics.append({name: value or "" for name, value in attrs})

    def handle_endtag(self, tag: str) -> None:
        self._field = ""

    def handle_data(self, data: str) -> None:
        if self._field and self.topics:
            self.topics[-1][self._field] = self.topics[-1].get(self._field, "") + data


def _topics(reading: Reading, blocks: Iterator[str]) -> Iterator[dict[str, Any]]:
    parser, size = _TopicParser(), 0
    for block in blocks:
        parser.feed(block)
        size = 0 if len(parser.topics) > 1 else size + len(block)
        if size > MAX_ROW:
            raise reading.error(f"{TOO_LONG}.")
        yield from map(_unlabelled, parser.topics[:-1])
        del parser.topics[:-1]
    parser.close()
    yield from map(_unlabelled, parser.topics)


def _unlabelled(topic: dict[str, str]) -> dict[str, str]:
    return {name: _LABEL.sub("", " ".join(text.split())) for name, text in topic.items()}


def _elements(reading: Reading, blocks: Iterator[str]) -> Iterator[dict[str, Any]]:
    parser: Any = XMLPullParser(("start", "end"))
    path: list[Element] = []
    size = 0
    try:
        for block in chain([next(blocks).lstrip()], blocks, [""]):
            parser.feed(block) if block else parser.close()
            size += len(block)
            for event, element in parser.read_events():
                path.append(element) if event == "start" else path.pop()
                if len(path) > MAX_DEPTH:
                    raise reading.error(f"{TOO_DEEP}.")
                if event == "end" and len(path) == 1:
                    value = _element_value(element)
                    yield value if isinstance(value, dict) else {_local(element.tag): value}
                    path[0].remove(element)
                    size = 0
            if size > MAX_ROW:
                raise reading.error(f"{TOO_LONG}.")
    except ParseError as error:
        advice = "Correct it, or use --format text if each line is a query."
        raise reading.error(f"the XML is broken ({error}). {advice}") from None


def _element_value(element: Element) -> str | dict[str, Any]:
    """Attributes and children by name, as JSON would have them. Children of one name make a list."""
    fields: dict[str, list[object]] = {_local(name): [value] for name, value in element.items()}
    text = " ".join("".join(element.itertext()).split())
    if (element.text or "").strip() or any((child.tail or "").strip() for child in element):
        if not fields:
            return text
        fields[_local(element.tag)] = [text]
    else:
        for child in element:
            fields.setdefault(_local(child.tag), []).append(_element_value(child))
    return {name: values if len(values) > 1 else values[0] for name, values in fields.items()} or ""


def _local(name: str) -> str:
    return name.rpartition("}")[2]
