"""Templates and `--each`: the searches that are made of every row."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count, product
from math import prod
from typing import Any, TypeAlias

import msgspec

from querymill.stages.errors import InputError
from querymill.stages.options import check_each, check_option
from querymill.stages.text import shown, storable

Templates: TypeAlias = str | Iterable[str] | Mapping[str, str | Mapping[str, Any]]

MAX_SEARCHES = 10_000  # of one row

_NAME = re.compile("[a-z][a-z0-9_]{0,63}")
_NAMED = re.compile(rf"({_NAME.pattern})?=(.*)", re.DOTALL)
_MISNAMED = re.compile(r"\s*([^\W\d][\w-]*)\s*=\s*\{")
_FIELD = re.compile(r"(.+?)\s*(\?)?\s*(?:\|\s*([^|?]*?)\s*(\?)?)?", re.DOTALL)
_GAP = "\udbff"  # stands for an empty cell; no text that can be searched holds it
_AROUND_GAP = re.compile(rf'(?<!\S)-?(\w+:)?("{_GAP}"|\({_GAP}\)|{_GAP})(?!\S)|{_GAP}')
_BRACES = re.compile(r"(\{\{|\}\}|\{[^{}]*\}|[{}])")


@dataclass(frozen=True, slots=True)
class Field:
    """A column in a template's braces."""

    column: str
    optional: bool = False  # {City?}
    domain: bool = False  # {Website|domain}


@dataclass(frozen=True, slots=True)
class QueryTemplate:
    """Words with fields between them. Nothing in it is evaluated, and a cell's braces are only text."""

    label: str | None
    text: str
    words: tuple[str, ...]  # before each field, and after the last
    fields: tuple[Field, ...]
    options: Mapping[str, object]
    doubtful: bool = False  # its name may have been meant as words, as in "price=low {Item}"

    def fill(self, texts: Sequence[str]) -> str:
        """The query, from each field's text. An empty one takes its quotes or `site:` with it."""
        query = self.words[0] + "".join(map(str.__add__, [text or _GAP for text in texts], self.words[1:]))
        return query.strip() if all(texts) else " ".join(_AROUND_GAP.sub("", query).split())


class RowSearches:
    """What the user asks of every row, checked. Raises `InputError`.

    An option is taken from the template, or else the row's cell, or else the run. One that `each`
    varies may be set by neither a template nor a column, since its values would then be mislabelled.
    """

    def __init__(
        self,
        templates: Templates | None,
        configured: Mapping[str, Any] | None,
        each: Mapping[str, Any] | None,
        roles: Mapping[str, str],
    ) -> None:
        tables = _given(configured or {}, set())
        for name, table in _given(templates or (), set(tables)).items():
            tables[name] = tables.get(name, {}) | table
        self.templates = [_parse(name, table) for name, table in tables.items()]
        if len(self.templates) == 1 and not (configured or isinstance(templates, Mapping)):
            (only,) = self.templates  # it needs no name, so a name that runs into a plain word is suspect
            self.templates = [
                replace(only, doubtful=bool(only.label and re.match(r"[\w.]+(\s|$)", only.text)))
            ]
        fields = [field for template in self.templates for field in template.fields]
        self.columns = list(dict.fromkeys(field.column for field in fields))
        self.wants_links = any(field.domain for field in fields)
        self.each = check_each(each or {})
        self.per_row = prod(map(len, self.each.values())) * (len(self.templates) or 1)
        self._check(roles)
        crossed = (dict(zip(self.each, values, strict=True)) for values in product(*self.each.values()))
        # The options of each combination, and the same as JSON.
        self.combinations = [(one, msgspec.json.encode(one).decode() if one else None) for one in crossed]

    def _check(self, roles: Mapping[str, str]) -> None:
        if self.per_row > MAX_SEARCHES:
            raise InputError(
                f"--each makes {self.per_row:,} searches of a row; the limit is {MAX_SEARCHES:,}."
            )
        if self.templates and "query" in roles:
            raise InputError(
                f"--column query={roles['query']} and the template {shown(self.templates[0].text)} both say "
                f'what to search for. For both, replace the first by --query "{{{roles["query"]}}}".'
            )
        for role in self.each:
            if role in roles:
                raise InputError(f"--each {role} and --column {role} both set the {role}. Leave one out.")
            for template in self.templates:
                if role in template.options:
                    both = f"--each {role} and the template {template.label} both set the {role}"
                    raise InputError(f"{both}. Leave one out.")


def _given(templates: Templates, taken: set[str | None]) -> dict[str | None, dict[str, Any]]:
    """The templates of flags or keywords, by name. Several that have none are called q1, q2 and so on."""
    if isinstance(templates, Mapping):
        return {name: _table(name, table) for name, table in templates.items()}
    pairs = [_split(text) for text in ([templates] if isinstance(templates, str) else templates)]
    names = [name for name, _ in pairs]
    spare = (f"q{n}" for n in count(1) if f"q{n}" not in taken.union(names))
    tables: dict[str | None, dict[str, Any]] = {}
    for name, text in pairs:
        if name in tables:
            raise InputError(f"--query: two templates are called {name}. Give each a name of its own.")
        tables[next(spare) if not name and names.count(None) > 1 else name] = {"template": text}
    return tables


def _split(text: object) -> tuple[str | None, str]:
    """Take NAME= off a template. A bare "=" in front says that there is no name."""
    if not isinstance(text, str):
        raise InputError(f"A template must be text, not {shown(text)}.")
    if named := _NAMED.fullmatch(text):
        return named[1], named[2]
    if misnamed := _MISNAMED.match(text):
        raise InputError(
            f"--query {shown(text)}: write a name in lower case and without spaces, as in "
            f'"{misnamed[1].lower().replace("-", "_")}=…". If it is part of the query, put = in front.'
        )
    return None, text


def _table(name: object, table: object) -> dict[str, Any]:
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise InputError(f"{shown(name)} cannot name a template. Use a to z, then also digits and _.")
    return dict(table) if isinstance(table, Mapping) else {"template": table}


def _parse(label: str | None, table: dict[str, Any]) -> QueryTemplate:
    text = table.pop("template", None)
    if not isinstance(text, str):
        raise InputError(f'[queries.{label}] needs a template, such as template = "{{Company}} reviews".')
    text = storable(text)
    place = f"The template {label or shown(text)}"
    template = parse_template(place, text)
    if not template.fields:
        raise InputError(f"{place} names no column. Put one in braces, as in {{Company}} reviews.")
    try:
        options = {name: check_option(name, value) for name, value in table.items()}
    except ValueError as error:
        raise InputError(f"{place}: {error}.") from None
    return replace(template, label=label, options=options)


def parse_template(place: str, text: str) -> QueryTemplate:
    """`place` says in a message whose text it is."""
    words, fields = [""], []
    for n, part in enumerate(_BRACES.split(text)):
        if n % 2 == 0 or part in ("{{", "}}"):
            words[-1] += part[0] if n % 2 else part
        elif found := _FIELD.fullmatch(part[1:-1].strip()):
            column, optional, filter, optional_after = found.groups()
            if filter is not None and filter.lower() != "domain":
                raise InputError(
                    f"{place} has {shown(part)}, but only |domain may follow a column. "
                    "If the bar is part of the column's name, write a space for it."
                )
            fields.append(Field(column, bool(optional or optional_after), filter is not None))
            words.append("")
        else:
            raise InputError(f'{place} has a stray "{part}". Write {{Column name}}, or {{{{ for a brace.')
    return QueryTemplate(None, text, tuple(words), tuple(fields), {})
