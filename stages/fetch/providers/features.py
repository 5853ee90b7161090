"""The rest of a results page, found by paths."""

from collections.abc import Iterable

from msgspec import Struct

from querymill.stages.fetch.providers.base import RawFeature
from querymill.stages.fetch.providers.fields import Paths, listed, pick
from querymill.stages.records import FeatureKind


class FeatureBlock(Struct, frozen=True, forbid_unknown_fields=True):
    """Where a reply has items of one kind, and the paths within each. "." is the item itself."""

    kind: FeatureKind
    path: str  # of one item or a list of them
    title: Paths = ("title", "name", ".")
    text: Paths = ("snippet", "description", "text")
    url: Paths = ("url", "link")


def read_blocks(data: object, blocks: Iterable[FeatureBlock], hits_path: str = "") -> list[RawFeature]:
    """A list that has given the hits is not read a second time."""
    return [
        RawFeature(block.kind, _first(item, block.title), _first(item, block.text), _first(item, block.url))
        for block in blocks
        if block.path != hits_path and (found := pick(data, block.path))
        for item in (found if isinstance(found, list) else [found])
    ]


def paths_of(blocks: Iterable[FeatureBlock], *others: str) -> frozenset[str]:
    return frozenset([*(block.path for block in blocks), *others])


def _first(item: object, paths: Paths) -> object:
    values = (pick(item, path) for path in listed(paths))
    return next((value for value in values if value not in (None, "") and not isinstance(value, dict)), None)
