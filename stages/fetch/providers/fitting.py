"""What a provider will not take, as data. A search is fitted to it, and each loss becomes a warning."""

import math
from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from querymill.stages.records import Options


class Codes(Struct, frozen=True):
    """The closed list of an option's values."""

    allowed: Collection[str]
    aliases: Mapping[str, str] = {}  # our spelling, and the provider's
    otherwise: str = ""  # sent for a value that it lacks, where its default would be a wrong one
    any_language: bool = False  # only the codes with a region or script are closed

    def nearest(self, value: str) -> str | None:
        """The provider's code for "zh-hant-tw", else for "zh-hant", else for "zh"."""
        while value:
            if value in self.aliases:
                return self.aliases[value]
            if value in self.allowed or (self.any_language and "-" not in value):
                return value
            value = value.rpartition("-")[0]
        return None


class Conflict(Struct, frozen=True):
    """A combination of options, or of options and `params`, that the provider refuses."""

    when: Callable[[Options, Mapping[str, Any]], object]
    warning: str  # follows the provider's name
    instead: Callable[[Options], Options] | None = None  # None: it can only be reported


class SiteLists(Struct, frozen=True):
    """How much of the domain filters can be sent. Validation applies them whole in any case."""

    paths: Literal["none", "included", "both"] = "none"  # the lists in which it takes "a.org/blog"
    most_included: float = math.inf
    most_excluded: int | None = None
    one_list: bool = False

    def fit(self, options: Options) -> Options:
        """Never narrower than what was asked, so that no wanted hit is lost."""
        include, exclude = options.include_domains, options.exclude_domains
        if not include and not exclude:
            return options
        if self.paths == "none":
            include = tuple(dict.fromkeys(site.partition("/")[0] for site in include))
        if self.paths != "both":
            exclude = tuple(site for site in exclude if "/" not in site)
        if len(include) > self.most_included:
            include = ()
        exclude = () if include and self.one_list else exclude[: self.most_excluded]
        return replace(options, include_domains=include, exclude_domains=exclude)


def code_set(codes: str) -> frozenset[str]:
    return frozenset(codes.split())


def without(*names: str) -> Callable[[Options], Options]:
    """The way out of a conflict that leaves these options unset."""
    unset = {name: getattr(Options(), name) for name in names}
    return lambda options: replace(options, **unset)
