"""What a spreadsheet shows for a number or a date under the common format codes."""

import re
from datetime import date
from decimal import ROUND_HALF_UP, Decimal

BUILT_IN = {"1": "0", "2": "0.00", "3": "#,##0", "4": "#,##0.00", "9": "0%", "10": "0.00%"}

_NUMBER = re.compile(r"([$€£¥]?)(#,##)?(0{1,40})(?:\.(0{1,12}))?(%| ?[$€£¥]|)")
_DATE = re.compile(r"(?:(?:yyyy|yy|m{1,4}|d{1,4})[-/., ]{0,2}){1,4}")
_DATE_PARTS = {"yyyy": "%Y", "yy": "%y", "mmmm": "%B", "mmm": "%b", "mm": "%m"}
_DATE_PARTS |= {"dddd": "%A", "ddd": "%a", "dd": "%d"}


def known(code: str) -> str | None:
    """A format code without its quoting and its cases for negative numbers, if `formatted` can apply it."""
    code = re.sub(r'["\\]|_.|\[\$|-\w+\]|\]', "", code.partition(";")[0]).lower()
    return code if _NUMBER.fullmatch(code) or _DATE.fullmatch(code) else None


def formatted(value: object, code: str) -> str | None:
    """The text for a value under a known code, with English names and separators."""
    if isinstance(value, date) and _DATE.fullmatch(code):
        bare = {"m": str(value.month), "d": str(value.day)}
        return re.sub("y+|m+|d+", lambda p: bare.get(p[0]) or value.strftime(_DATE_PARTS.get(p[0], "")), code)
    if isinstance(value, int | float) and abs(value) < 1e12 and (parts := _NUMBER.fullmatch(code)):
        before, grouped, digits, decimals, after = parts.groups("")
        number = Decimal(f"{abs(value):.15g}") * (100 if after == "%" else 1)
        number = number.quantize(Decimal(10) ** -len(decimals), ROUND_HALF_UP)
        text = format(number, ",f" if grouped else "f").zfill(len(digits) + len(decimals) + bool(decimals))
        return f"{'-' * (value < 0)}{before}{text}{after}"
    return None
