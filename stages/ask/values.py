"""Finding the numbers and dates in a text, however they are written.

Each is found whole, with its span, so that 200 is never taken from "1,200", nor 1.2 from "1.2 million".
A form that can be read in two ways ("1.200", "05/06/2004") has both readings, the usual English one first;
`number_meant` and `date_meant` choose between them by the rest of the text.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from decimal import Decimal
from typing import Generic, Literal, NamedTuple, TypeVar

from querymill.stages.research.question import UNSPACED

T = TypeVar("T", Decimal, date)


def _numbered(text: str, start: int) -> dict[str, int]:
    return {word: at for at, words in enumerate(text.split(), start) for word in words.split("/")}


# English, German, French, Spanish, Italian, Portuguese and Dutch.
_MONTHS = _numbered(
    """january/jan/januar/janvier/enero/gennaio/janeiro/januari
    february/feb/februar/février/febrero/febbraio/fevereiro/februari march/mar/märz/mars/marzo/março/maart
    april/apr/avril/abril/aprile may/mai/mayo/maggio/maio/mei june/jun/juni/juin/junio/giugno/junho
    july/jul/juli/juillet/julio/luglio/julho august/aug/août/agosto/augustus
    september/sep/sept/septembre/septiembre/settembre/setembro
    october/oct/oktober/octobre/octubre/ottobre/outubro november/nov/novembre/noviembre/novembro
    december/dec/dezember/décembre/diciembre/dicembre/dezembro""",
    1,
)
_SMALL = _numbered(
    """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen
    seventeen eighteen nineteen""",
    0,
) | {
    word: 10 * n for word, n in _numbered("twenty thirty forty fifty sixty seventy eighty ninety", 2).items()
}
_POWERS = _numbered(
    """hundred thousand/k/tausend/mille/mila/duizend/千 万 lakh/lakhs
    million/millions/m/mn/mm/mln/mio/millionen/millón/millones/milione/milioni/milhão/milhões/miljoen
    crore/crores 億/亿 billion/b/bn/mrd/milliard/milliards/milliarde/milliarden/miliardo/miliardi/miljard""",
    2,
) | {"trillion": 12, "tn": 12}

_LETTER = rf"[^\W_{UNSPACED}]"
_DAY, _YEAR = r"(?P<day>\d\d?)(?:st|nd|rd|th|er|º|\.)?", r"(?P<year>\d{4})"
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})\.?"
_DATES = [
    re.compile(rf"(?<!{_LETTER})(?<!\d[./-]){form}(?!\d|[./]\d)", re.IGNORECASE)
    for form in (
        rf"{_DAY}(?: of | de |[ -]){_MONTH}(?: de |,? |-){_YEAR}",
        rf"{_MONTH} (?:the )?{_DAY}(?:, ?| ){_YEAR}",
        rf"{_YEAR}(?:[./-]|年 ?)(?P<month>\d\d?)(?:[./-]|月 ?)(?P<day>\d\d?)日?",
        rf"(?P<day>\d\d?)\. ?(?P<month>\d\d?)\. ?{_YEAR}",
        rf"(?P<month>\d\d?)[/-](?P<day>\d\d?)[/-]{_YEAR}",
        rf"(?P<day>\d\d?)[/-](?P<month>\d\d?)[/-]{_YEAR}",
    )
]

_DIGITS = r"(?:\d{1,3}(?: \d{3}(?!\d))+|\d+|(?<![\w.])(?=\.\d))(?:[.,'’]\d+)*"
_POWER = rf"(?:{'|'.join(sorted(_POWERS, key=len, reverse=True))})(?!{_LETTER})"
_UNIT = "st|nd|rd|th|[kcm]?m|[km]?g|mi|ft|lbs?|oz|ml|ha|[kmgt](?:b|wh?|hz)|mph|hp|h|min|usd|eur|gbp"
_WORDS = "|".join(sorted(_SMALL, key=len, reverse=True))
_BIG_WORDS = "hundred|thousand|million|billion|trillion"
_NUMBER = re.compile(
    rf"(?P<minus>(?<![\w%.)–-])[-\u2212])?(?P<currency>[$€£¥₹] ?|\b(?:usd|eur|gbp|rs\.?) ?)?"
    rf"(?:(?P<digits>{_DIGITS})(?:[ -]?(?P<power>{_POWER})|(?P<unit>{_UNIT})(?!{_LETTER}))?"
    rf"|\b(?P<words>(?:{_WORDS}|a(?= (?:{_BIG_WORDS})))"
    rf"(?:(?:[ -]|(?<=[dn]) and )(?:{_WORDS}|{_BIG_WORDS}))*)\b)",
    re.IGNORECASE,
)
_REST_OF_RANGE = re.compile(
    rf" ?(?:[-–]|to) ?[$€£]?(?P<digits>{_DIGITS}) ?(?P<power>{_POWER})", re.IGNORECASE
)
_IN_A_WORD = re.compile(rf"(?:{_LETTER}|[A-Z]-)\Z")  # what stands before the digits of B2B and COVID-19
# Words beside a number that make another of it, in a way that is not worked out here.
_PART_BEFORE = re.compile(r"\b(half|quarters? of|thirds? of|minus) \Z", re.IGNORECASE)
_PART_AFTER = re.compile(r"[ -](and a half|dozen|half|thirds?|quarters?|mil|billones)\b", re.IGNORECASE)
_LONGEST_DIGITS = 40

# Common words that tell English from the other languages above, which write 1.200,50 and put the day first.
_ENGLISH = re.compile(r"\b(?:the|and|of|is|was|has|with|from|are|its|it|by|at|to|for|that)\b", re.IGNORECASE)
_CONTINENTAL = re.compile(
    r"\b(?:der|die|das|und|mit|hat|ist|oder|von|am|im|le|les|des|et|est|une|de|del|el|la|los|con|en|y|di|il"
    r"|che|com|em|het|een|van)\s"
)


class Written(NamedTuple, Generic[T]):
    """A number or a date in a text."""

    start: int
    end: int
    readings: list[T]


def dates_in(text: str) -> list[Written[date]]:
    """The dates that have a day, a month and a year, in order."""
    found: dict[tuple[int, int], list[date]] = {}
    text = _plain_spaces(text)
    for match in (match for pattern in _DATES for match in pattern.finditer(text)):
        with suppress(ValueError):
            month = _MONTHS.get(match["month"].lower()) or int(match["month"])
            day = date(int(match["year"]), month, int(match["day"]))
            found.setdefault(match.span(), []).append(day)
    return [Written(*span, days) for span, days in sorted(found.items())]


def numbers_in(text: str) -> Iterator[Written[Decimal]]:
    """The numbers. Of a date, only the year is one."""
    text = _plain_spaces(text)
    for start, end, days in dates_in(text):
        year = text.find(f"{days[0].year:04}", start)
        yield Written(year, year + 4, [Decimal(days[0].year)])
        text = text[:start] + " " * (end - start) + text[end:]
    yield from _numbers(text)


def number_meant(number: Written[Decimal], text: str, *, whole: bool) -> list[Decimal]:
    """Of "1.200", the reading of the language of `text`. With no language to go by, only a count is told."""
    if len(number.readings) < 2 or number.readings[1] != 1000 * number.readings[0]:
        return number.readings
    language = _language(text)
    if language == "continental" or (whole and not language):
        return number.readings[1:]
    return number.readings[:1] if language else []


def date_meant(day: Written[date], text: str) -> list[date]:
    """Of "05/06/2004", the reading that the other dates or the language of `text` show, if they show one."""
    if len(set(day.readings)) == 1:
        return day.readings
    pairs = [tuple(map(int, pair)) for pair in re.findall(r"\b(\d\d?)[/-](\d\d?)[/-]\d{4}\b", text)]
    month_first = any(second > 12 >= first for first, second in pairs)
    day_first = any(first > 12 >= second for first, second in pairs) or _language(text) == "continental"
    return [] if month_first == day_first else [day.readings[day_first]]


def _language(text: str) -> Literal["english", "continental"] | None:
    lead = len(_ENGLISH.findall(text)) - len(_CONTINENTAL.findall(text.lower()))
    return "english" if lead > 0 else "continental" if lead < 0 else None


def normalised(text: str) -> str:
    """The text with each date as "19 may 2004" and each number in plain digits, by its usual reading."""
    text = _plain_spaces(text)
    for start, end, (day, *_) in reversed(dates_in(text)):
        month = next(name for name, number in _MONTHS.items() if number == day.month)
        text = f"{text[:start]}{day.day} {month} {day.year}{text[end:]}"
    for start, end, (number, *_) in reversed(list(_numbers(text))):
        unit = re.search(rf"(?<=[\d ])(?:{_UNIT})$", text[start:end]) if number < 10**6 else None
        text = f"{text[:start]}{plain_digits(abs(number))}{f' {unit[0]}' if unit else ''}{text[end:]}"
    return text


def _numbers(text: str) -> Iterator[Written[Decimal]]:
    for match in _NUMBER.finditer(text):
        start, end = match.start("words" if match["words"] else "digits"), match.end()
        before = text[max(0, match.start() - 2) : start]
        if (_IN_A_WORD.search(before) and not match["currency"]) or re.match(_LETTER, text[end : end + 1]):
            continue
        if _PART_BEFORE.search(text, max(0, start - 12), start) or _PART_AFTER.match(text, end):
            continue
        readings = _spelled(match["words"]) if match["words"] else _of_digits(match["digits"])
        power, rest = match["power"], _REST_OF_RANGE.match(text, end)
        if not power and rest and readings[:1] < _of_digits(rest["digits"])[:1]:  # as in "10 to 20 million"
            power = rest["power"]
        scaled = [each.scaleb(_POWERS.get((power or "").casefold(), 0)) for each in readings]
        if power not in ("m", "mm") or match["currency"]:
            readings = scaled
        elif power == "m" and not match[0].endswith(" m"):  # "5m" may be metres or millions; "5 m" is metres
            readings += scaled
        if readings:
            yield Written(start, end, [-each if match["minus"] else each for each in readings])


def plain_digits(number: Decimal) -> str:
    return f"{number.normalize():f}"


def _plain_spaces(text: str) -> str:
    return re.sub(r"[^\S\n]", " ", text)


def _of_digits(digits: str) -> list[Decimal]:
    digits = re.sub("[ '’]", "", digits)
    readings = []
    if re.fullmatch(r"(\d{1,3}(,\d\d\d?)*,\d{3}|\d*)(\.\d+)?", digits) and not digits.startswith("0,"):
        readings.append(digits.replace(",", ""))
    if re.fullmatch(r"([1-9]\d{0,2}(\.\d{3})+|\d+)(,\d+)?", digits) and not (readings and "." not in digits):
        readings.append(digits.replace(".", "").replace(",", "."))
    return [Decimal(each) for each in readings if 0 < len(each) <= _LONGEST_DIGITS]


def _spelled(words: str) -> list[Decimal]:
    """No reading for what is not one number, such as "nineteen eighty"."""
    total = group = 0
    for word in re.split("[ -]", words.lower()):
        if word == "hundred":
            group *= 100
        elif word in _POWERS:
            total, group = total + group * 10 ** _POWERS[word], 0
        elif word != "and":
            small = _SMALL.get(word, 1)
            if group % 100 and not (group % 100 >= 20 and group % 10 == 0 and small < 10):
                return []
            group += small
    return [Decimal(total + group)]
