"""A field, the JSON schema in which a model is asked for it, and the check of what the model gives.

The check trusts nothing in a reply. The quote is looked for in the row's stored texts, and the text in which
it is found is the source. From then on only the source's own characters count: the value must stand in them,
whole, in the way that its type is written. They are read together with the text on either side, so a quote
that was cut to fit ("200" of "1,200") shows nothing.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import date
from decimal import Decimal, InvalidOperation
from itertools import islice
from typing import Any

from msgspec import Struct

from querymill.stages.ask.evidence import Evidence
from querymill.stages.ask.values import date_meant, dates_in, number_meant, numbers_in, plain_digits
from querymill.stages.errors import UsageError
from querymill.stages.records import Finding
from querymill.stages.research.prose import MASK, WordIndex, letters_of, without_markup
from querymill.stages.research.question import UNSPACED, terms
from querymill.stages.text import shown, suggestion
from querymill.stages.urls import canonical

MOST_FIELDS = 16  # some servers take no more nullable properties in one schema

# Each type in JSON, and in words for the model.
_TYPES = {
    "text": ("string", "a few words, copied from the quote"),
    "integer": ("integer", "a whole number"),
    "number": ("number", "a number"),
    "date": ("string", "a date, as YYYY-MM-DD"),
    "boolean": ("boolean", "true or false"),
    "url": ("string", "the url of one of the sources"),
}
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")
_CONTEXT = 60  # characters around a quote, in which a number or a word may go on
_SAMPLE = 5000  # and those that show how its source writes numbers and dates
_FEW_WORDS = 2  # a quote of no more is kept with the rest of its sentence, which a reader needs to judge it
_LONGEST_SENTENCE = 500
_SENTENCE_END = re.compile(r"[.!?](?=\s)|[。\n]")
_RANGE_BEFORE, _RANGE_AFTER = re.compile(r"\d[kKmM]? ?[-–] ?[$€£]?\Z"), re.compile(r" ?[-–] ?[$€£]?\d")
_YEAR = re.compile(r"(1[5-9]|20)\d\d")
_PLACES = 20  # that are tried, where a text has the quote several times
_SAME_MARKS = str.maketrans("‘’“”–—\u2212", "''\"\"---")


class Field(Struct, frozen=True):
    """A column to fill. Its type is one of `_TYPES`, or choices with bars between them."""

    name: str
    type: str
    question: str

    @classmethod
    def parse(cls, text: str) -> "Field":
        """Read NAME[:TYPE]=QUESTION."""
        head, _, question = text.partition("=")
        name, _, kind = (part.strip() for part in head.partition(":"))
        place = f"The field {shown(text)}"
        if not question.strip():
            raise UsageError(f'{place} has no question. Write one such as "ceo=Who leads {{Company}}?".')
        if not _NAME.fullmatch(name):
            raise UsageError(f"{place} needs a name of up to 64 letters, digits and _, such as head_office.")
        if "|" in kind:
            choices = [choice.strip() for choice in kind.split("|")]
            if not all(choices) or len({choice.casefold() for choice in choices}) < len(choices):
                raise UsageError(f"{place} has an empty or repeated choice. Write choices as b2b|b2c.")
            return cls(name, "|".join(choices), question.strip())
        if (kind := kind.lower() or "text") not in _TYPES:
            raise UsageError(
                f"{place} has an unknown type {shown(kind)}{suggestion(kind, list(_TYPES))}. "
                f"Use {', '.join(_TYPES)}, or choices such as b2b|b2c."
            )
        return cls(name, kind, question.strip())

    @property
    def text(self) -> str:
        """What `parse` reads."""
        return f"{self.name}:{self.type}={self.question}"

    @property
    def choices(self) -> list[str]:
        return [] if self.type in _TYPES else self.type.split("|")

    @property
    def line(self) -> str:
        """How the prompt asks for it."""
        form = f"one of: {', '.join(self.choices)}" if self.choices else _TYPES[self.type][1]
        return f"- {self.name} ({form}): {self.question}"


def reply_schema(fields: Iterable[Field]) -> dict[str, Any]:
    """It keeps to what all servers take: every property is required, and there are no formats or bounds."""

    def closed(properties: dict[str, Any]) -> dict[str, Any]:
        return {
            "type": "object",
            "properties": properties,
            "required": list(properties),
            "additionalProperties": False,
        }

    def value(field: Field) -> dict[str, Any]:
        if field.choices:
            return {"type": ["string", "null"], "enum": [*field.choices, None]}
        return {"type": [_TYPES[field.type][0], "null"]}

    return closed({f.name: closed({"value": value(f), "quote": {"type": "string"}}) for f in fields})


def check(field: Field, given: object, evidence: Evidence) -> Finding:
    """What a model's `{"value": ..., "quote": ...}` for this field is worth."""
    if not isinstance(given, dict) or "value" not in given:
        return Finding("failed", reason="The reply does not follow the schema.")
    claim, quote = given["value"], given.get("quote")
    if claim is None or (isinstance(claim, str) and not claim.strip()):
        return Finding("not_found", reason="The model found no value.")
    said = f"The model gave {shown(claim)}"
    if (value := _typed(field, claim, evidence)) is None:
        kind = "one of the row's URLs" if field.type == "url" else f"of the type {field.type}"
        return Finding("unsupported", reason=f"{said}, which is not {kind}.")
    if not isinstance(quote, str) or not letters_of(quote):
        return Finding("unsupported", reason=f"{said}, with no quote.")
    if field.type == "url" and _address(quote) == _address(value):
        return Finding("ok", value, value, value)
    reason = f"{said}, with a quote that no stored text has: {shown(quote)}"
    for url, index, start, end in _places(quote, evidence):
        if _stands(field, value, index.masked, start, end):
            if len(quote.split()) <= _FEW_WORDS:
                start, end = _sentence_around(index.masked, start, end)
            return Finding("ok", value, index.text[start:end].strip(), url)
        reason = f"{said}, which its quote does not state beyond doubt: {shown(quote)}"
    return Finding("unsupported", reason=reason)


def _typed(field: Field, claim: object, evidence: Evidence) -> str | None:
    """The value as it is stored, or None if it is not of the field's type. Some servers ignore the schema."""
    if isinstance(claim, dict | list) or (isinstance(claim, bool) and field.type == "text"):
        return None
    text = " ".join(str(claim).split())
    match field.type:
        case "text":
            return text
        case "integer" | "number":
            number = _number(text)
            if number is None or (field.type == "integer" and (number % 1 or abs(number) >= 2**63)):
                return None
            return plain_digits(number)
        case "date":
            days = [day for found in dates_in(text) for day in found.readings]
            return days[0].isoformat() if len(set(days)) == 1 else None
        case "boolean":
            return {"true": "true", "yes": "true", "false": "false", "no": "false"}.get(text.lower())
        case "url":
            own = [url for url in evidence.urls if _address(url) == _address(text)]
            return text if text in own else next(iter(own), None)
    return next((choice for choice in field.choices if choice.casefold() == text.casefold()), None)


def _number(text: str) -> Decimal | None:
    with suppress(InvalidOperation):
        return number if (number := Decimal(text)).is_finite() and abs(number.adjusted()) < 25 else None
    found = list(numbers_in(text))
    return found[0].readings[0] if len(found) == 1 and abs(found[0].readings[0]) < 1e25 else None


def _address(url: str) -> str:
    """A URL, less what differs between spellings of one page."""
    found = canonical(url.strip() if "://" in url else f"http://{url.strip()}")
    return found[0].partition("://")[2].removeprefix("www.").rstrip("/") if found else url


def _places(quote: str, evidence: Evidence) -> Iterator[tuple[str | None, WordIndex, int, int]]:
    longest = max(re.findall(r"[^\W\d_]+", without_markup(quote).casefold()), key=len, default="")
    candidates = (each for each in evidence.texts if longest in each.text.casefold())  # spares most an index
    for source in candidates:
        for start, end in islice(source.index.find(quote), _PLACES):
            yield source.url, source.index, start, end


def _stands(field: Field, value: str, masked: str, start: int, end: int) -> bool:
    """Whether the value is within the quote at this span, when read with the text on either side."""
    before, quote, after = (
        re.sub(r"[^\S\n]+", " ", part.replace(MASK, ""))
        for part in (
            masked[max(0, start - _CONTEXT) : start],
            masked[start:end],
            masked[end : end + _CONTEXT],
        )
    )
    quote = " ".join(quote.split())
    text = before + quote + after
    sample = masked[max(0, start - _SAMPLE) : end + _SAMPLE]
    spans: Iterable[tuple[int, int]]
    if field.type in ("integer", "number"):
        spans = (
            each[:2]
            for each in numbers_in(text)
            if Decimal(value) in number_meant(each, sample, whole=field.type == "integer")
            and not _ends_a_range(text, each.start, each.end)
        )
    elif field.type == "date":
        spans = (each[:2] for each in dates_in(text) if date.fromisoformat(value) in date_meant(each, sample))
    elif field.type == "text":
        spans = _phrase_spans(value, text)
    elif len(terms(quote)) > 1 or (terms(quote) and " " in quote):
        return True
    else:  # a word stands in any text, and shows nothing unless it is the choice itself
        return letters_of(quote) == letters_of(value) and bool(field.choices)
    return any(len(before) <= first and last <= len(before) + len(quote) for first, last in spans)


def _ends_a_range(text: str, start: int, end: int) -> bool:
    """Neither number of "51-200 staff" is stated. Of "1998-2004", each year is a fact of its own."""
    joined = _RANGE_BEFORE.search(text, 0, start) or _RANGE_AFTER.match(text, end)
    return bool(joined) and not _YEAR.fullmatch(text, start, end)


def _sentence_around(text: str, start: int, end: int) -> tuple[int, int]:
    """The span of the sentence or line that holds this span, unless that is very long."""
    first = max((mark.end() for mark in _SENTENCE_END.finditer(text, 0, start)), default=0)
    last = mark.end() if (mark := _SENTENCE_END.search(text, end - 1)) else len(text)
    return (first, last) if last - first <= _LONGEST_SENTENCE else (start, end)


def _phrase_spans(phrase: str, text: str) -> Iterator[tuple[int, int]]:
    """Where a text has this phrase, case and spacing aside, and not as part of a longer word or number."""
    if not letters_of(phrase):
        return
    letter = rf"[^\W_{UNSPACED}]"
    words = r"\s*".join(map(re.escape, phrase.translate(_SAME_MARKS).split()))
    opens = "" if re.match(f"[{UNSPACED}]", phrase) else rf"(?<!{letter})(?<!{letter}-)(?!(?<=\d[.,])\d)"
    closes = "" if re.match(f"[{UNSPACED}]", phrase[-1]) else rf"(?!{letter}|(?<=\d)[.,]\d)"
    for found in re.finditer(opens + words + closes, text.translate(_SAME_MARKS), re.IGNORECASE):
        yield found.span()
