"""Keyword arguments that the API's entry points share."""

from collections.abc import Mapping, Sequence
from datetime import date, timedelta
from typing import Any, TypeAlias, TypedDict

from querymill.config.file import ConfigSource
from querymill.config.options import check_each
from querymill.config.setup import Setup, make_setup
from querymill.sources import Templates

Age: TypeAlias = float | str | timedelta | None  # seconds, or as in "6h"


class SearchOptions(TypedDict, total=False):
    num_results: int
    type: str
    country: str
    language: str
    include_domains: Sequence[str]
    exclude_domains: Sequence[str]
    start_date: date | str
    end_date: date | str
    location: str
    device: str
    stop_at: Sequence[str]


class ListOptions(SearchOptions, total=False):
    """Also how a list is read, as the command's flags of the same names say."""

    columns: Mapping[str, str]
    format: str
    encoding: str
    delimiter: str
    header: bool
    sheet: str
    templates: Templates
    each: Mapping[str, Any]


def split(options: ListOptions) -> tuple[dict[str, Any], dict[str, Any]]:
    """The options for reading, and the rest."""
    names = ListOptions.__optional_keys__ - SearchOptions.__optional_keys__
    reading = {name: value for name, value in options.items() if name in names}
    check_each(options.get("each") or {}, options)
    return reading, {name: value for name, value in options.items() if name not in names}


def setup_for(
    providers: str | Sequence[str] | None,
    config: ConfigSource,
    budget: float | None,
    cache: bool,
    options: Mapping[str, Any],
    pages: int | None = None,
    max_age: Age = None,
) -> Setup:
    chain = [providers] if isinstance(providers, str) else providers and list(providers)
    overrides = {
        "chain": chain,
        "budget": budget,
        "cache.enabled": None if cache else False,
        "cache.max_age": max_age.total_seconds() if isinstance(max_age, timedelta) else max_age,
        "pages.top": pages,
    }
    return make_setup(config, overrides | {f"search.{name}": value for name, value in options.items()})
