"""A results page as DataForSEO gives it: one list of items, each of some type."""

from collections.abc import Iterator
from typing import Any

from querymill.stages.fetch.providers import wire
from querymill.stages.fetch.providers.base import Found, RawFeature, RawHit
from querymill.stages.fetch.providers.features import FeatureBlock, read_blocks

# Paths are within an item of that type.
_BLOCKS = {
    "featured_snippet": [FeatureBlock("answer_box", ".")],
    "answer_box": [FeatureBlock("answer_box", ".", url="links.0.url")],
    "people_also_ask": [
        FeatureBlock(
            "people_also_ask", "items", "title", "expanded_element.0.description", "expanded_element.0.url"
        )
    ],
    "related_searches": [FeatureBlock("related_search", "items")],
    "ai_overview": [
        FeatureBlock("ai_overview", ".", (), "markdown", ()),
        FeatureBlock("ai_overview_source", "references"),
    ],
    "knowledge_graph": [FeatureBlock("knowledge_panel", ".")],
    "paid": [FeatureBlock("ad", ".")],
    "local_pack": [FeatureBlock("local", ".")],
    "top_stories": [FeatureBlock("news", "items", text="source")],
}


def read_page(result: dict[str, Any]) -> Found:
    """Raises ValueError unless it has items, or says that it has none."""
    none = result.get("items") is None and result.get("items_count") == 0
    items = [] if none else wire.objects(result, "items")
    hits = [
        RawHit(
            item.get("url"),
            item.get("title"),
            item.get("description"),
            published=item.get("timestamp"),
            position=item.get("rank_group"),
        )
        for item in items
        if item.get("type", "organic") == "organic"
    ]
    return Found(hits, features=list(_features(result, items)))


def _features(result: dict[str, Any], items: list[dict[str, Any]]) -> Iterator[RawFeature]:
    for item in items:
        yield from read_blocks(item, _BLOCKS.get(str(item.get("type")), ()))
    yield from read_blocks(result, [FeatureBlock("corrected_query", "spell", ("keyword", "."))])
