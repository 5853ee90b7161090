"""Request templates. Values go into the parsed structure, once, so no query can change its shape."""

import re
from collections.abc import Callable, Collection, Mapping
from datetime import date

from querymill.stages.errors import ConfigError

# {name}, {name:%d.%m.%Y} for a date, or {{name}} for the text "{name}". Other braces are plain text.
_SLOT = re.compile(r"\{(\{\w+\})\}|\{(\w+)(?::(%[^{}]*))?\}")
_EMPTY = (None, "", ())


def names_in(template: object, known: Collection[str], where: str) -> set[str]:
    """The placeholders that a template uses. An unknown one is a ConfigError."""
    if isinstance(template, dict):
        template = list(template.values())
    if isinstance(template, list):
        return set().union(*(names_in(item, known, where) for item in template))
    found = (
        {match[2] for match in _SLOT.finditer(template) if match[2]} if isinstance(template, str) else set()
    )
    for name in sorted(found.difference(known)):
        choices = ", ".join(f"{{{choice}}}" for choice in known)
        raise ConfigError(
            f"{where} uses {{{name}}}, which is not one of {choices}. For that text, write {{{{{name}}}}}."
        )
    return found


def fill(template: object, values: Mapping[str, object]) -> object:
    """Fill a JSON-like template. None means that nothing is left of it.

    A string that is one placeholder takes the value's type. An entry whose placeholders are all empty
    is left out.
    """
    if isinstance(template, dict) and template:
        return {
            name: done for name, item in template.items() if (done := fill(item, values)) is not None
        } or None
    if isinstance(template, list) and template:
        return [done for item in template if (done := fill(item, values)) is not None] or None
    if not isinstance(template, str) or "{" not in template:
        return template
    if (whole := _SLOT.fullmatch(template)) and whole[2] and not whole[3]:
        value = values[whole[2]]
        return None if value in _EMPTY else list(value) if isinstance(value, tuple) else value
    used = [match[2] for match in _SLOT.finditer(template) if match[2]]
    if used and all(values[name] in _EMPTY for name in used):
        return None
    return fill_text(template, values)


def fill_text(template: str, values: Mapping[str, object], escape: Callable[[str], str] = str) -> str:
    """Fill one string, passing each value through `escape`. Lists are joined by commas."""

    def text(match: re.Match[str]) -> str:
        if match[1]:
            return match[1]
        value = values[match[2]]
        if isinstance(value, date) and match[3]:
            return escape(value.strftime(match[3]))
        return escape(",".join(value) if isinstance(value, tuple) else "" if value is None else str(value))

    return _SLOT.sub(text, template)
