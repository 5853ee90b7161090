"""Turning a status and an error body, of whatever shape, into a short failure of the right kind."""

import re
from html import unescape
from typing import Any, NamedTuple

from querymill.stages.records import Failure, FailureKind
from querymill.stages.text import load_json, printable

_MAX_WORDS_LENGTH = 240
_MAX_ERROR_BYTES = 1 << 18
_KINDS: dict[int, FailureKind] = {
    401: "auth",
    402: "quota",
    403: "auth",
    408: "timeout",
    422: "invalid",
    429: "rate_limited",
    503: "overloaded",
    529: "overloaded",
}
_WORD_FIELDS = ("error", "errors", "detail", "message", "status_message", "msg", "reason", "info", "title")
_CODE_FIELDS = ("tag", "code", "type", "name")
_TITLE = re.compile(r"<title[^<>]*>([^<>]+)", re.IGNORECASE)
_TOO_LONG = re.compile(r"query.*too long", re.IGNORECASE)
_NOTHING_FOUND = re.compile(
    r"\bno (results?|matches|hits)(\W*$| (were )?(found|for|match))"
    r"|\bnothing (was )?found|(n't|not) (return|find)\w* any",
    re.IGNORECASE,
)
_TAG = re.compile(r"<[^<>]*>")


class ErrorRule(NamedTuple):
    """What a failure is, where the usual reading of its status is wrong. Any one of its signs suffices."""

    kind: FailureKind
    statuses: tuple[int, ...] = ()
    code: str | int | None = None  # the service's own, in its JSON
    says: str = ""  # part of the message, in lower case
    specific: bool = False
    advice: str = ""


def says_nothing_found(said: str) -> bool:
    """Some services report a search without results as an error."""
    return _NOTHING_FOUND.search(said) is not None


def by_status(status: int, message: str) -> Failure:
    """What an HTTP status means unless the provider says otherwise."""
    kind = _KINDS.get(status) or ("server" if status >= 500 else "rejected")
    too_long = status in (400, 422) and _TOO_LONG.search(message) is not None
    return Failure(kind, message, specific=too_long or status == 414)


def error_body(body: bytes, limit: int | None = _MAX_ERROR_BYTES) -> Any:
    """The JSON of a reply, or None if it is something else."""
    try:
        return load_json(body[:limit])
    except ValueError:
        return None


def words(value: object, depth: int = 5) -> str:
    """The provider's own code and message, from any of the usual shapes of error."""
    if isinstance(value, str):
        return shorten(value)
    if isinstance(value, list) and value and depth:
        return words(value[0], depth - 1)
    if isinstance(value, dict) and depth:
        said = next(filter(None, (words(value.get(name), depth - 1) for name in _WORD_FIELDS)), "")
        if type(value.get("error")) is type(value.get("message")) is str and value["message"] != said:
            said = f"{said}: {value['message']}".removeprefix(": ")  # the first is then only a heading
        code = next((value[name] for name in _CODE_FIELDS if isinstance(value.get(name), str)), "")
        return shorten(f"{said} ({code})" if said and code and code != "ErrorResponse" else said or code)
    return ""


def describe(status: int, body: bytes) -> str:
    """The status and the provider's words, whether it wrote JSON, HTML or plain text."""
    said = words(error_body(body))
    if not said:
        text = body[:8192].decode(errors="replace")
        title = _TITLE.search(text)
        said = shorten(unescape(title[1] if title else _TAG.sub(" ", text)))
    return f"HTTP {status}: {said}" if said else f"HTTP {status}"


def shorten(text: str) -> str:
    """One printable line. It is cut between words, so half of an echoed key cannot escape scrubbing."""
    line = " ".join(printable(text[:8192]).split())
    if len(line) <= _MAX_WORDS_LENGTH and len(text) <= 8192:
        return line
    return (line[:_MAX_WORDS_LENGTH].rpartition(" ")[0] + " ...").lstrip()


def page_failure(message: object, *, retry: FailureKind | None = None, cost_usd: float = 0.0) -> Failure:
    """A reader service works, but the page that it was asked for does not."""
    return Failure(retry or "rejected", words(message) or "no reason given", specific=True, cost_usd=cost_usd)
