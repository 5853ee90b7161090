"""TREC topic files and flat XML. Each topic, or each element under the root, is a row."""

import re
from collections.abc import Iterator
from html.parser import HTMLParser
from itertools import chain, count
from typing import Any
from xml.etree.ElementTree import Element, ParseError, XMLPullParser

from querymill.sources.columns import names_query
from querymill.sources.objects import read_items
from querymill.sources.reading import MAX_DEPTH, MAX_ROW, TOO_DEEP, TOO_LONG, Reading, Table, sampled
from querymill.sources.text import Decoded

_MARKUP = re.compile(
    r"\s*(<\?xml\s|<!--.*-->\s*<|<!doctype\s|<([\w:.-]+)(\s[^<>]*)?>(\s*<|.*</\2>))", re.I | re.S
)
_HTML = re.compile(r"<(!doctype html|html|head|body|table|tr)[\s>]", re.I)
_TOPICS = re.compile(r"<top[\s>]|\A\s*<topic[\s>]", re.I)
_LABEL = re.compile(r"^(Number|Topic|Description|Narrative|Domain|Summary): ?")


def looks_like_markup(head: str) -> bool:
    """Whether text starts as markup does. "<div> or <span>" is a query."""
    return bool(_MARKUP.match(head[:10_000]))


def read_markup(reading: Reading, text: Decoded) -> Table:
    topics = _TOPICS.search(text.head[:2000])
    if not (topics or reading.format) and _HTML.search(text.head[:500]):
        raise reading.error("is HTML, not a query list. Give text, CSV, JSON, Parquet or a spreadsheet.")
    reading.unit = "topic" if topics else "element"
    reading.notes.append(f"{'TREC topics' if topics else 'XML'}, {text.encoding}")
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
                    value = _value(element)
                    yield value if isinstance(value, dict) else {_local(element.tag): value}
                    path[0].remove(element)
                    size = 0
            if size > MAX_ROW:
                raise reading.error(f"{TOO_LONG}.")
    except ParseError as error:
        advice = "Correct it, or use --format text if each line is a query."
        raise reading.error(f"the XML is broken ({error}). {advice}") from None


def _value(element: Element) -> str | dict[str, Any]:
    """Attributes and children by name, as JSON would have them. Children of one name make a list."""
    fields: dict[str, list[object]] = {_local(name): [value] for name, value in element.items()}
    text = " ".join("".join(element.itertext()).split())
    if (element.text or "").strip() or any((child.tail or "").strip() for child in element):
        if not fields:
            return text
        fields[_local(element.tag)] = [text]
    else:
        for child in element:
            fields.setdefault(_local(child.tag), []).append(_value(child))
    return {name: values if len(values) > 1 else values[0] for name, values in fields.items()} or ""


def _local(name: str) -> str:
    return name.rpartition("}")[2]
