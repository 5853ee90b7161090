"""The `[similar]` table. This module needs none of the extra's libraries."""

from typing import Annotated

from msgspec import Meta, Struct


class SimilarSettings(Struct, forbid_unknown_fields=True, kw_only=True):
    enabled: bool = False
    model: str = "Xenova/all-MiniLM-L6-v2"  # a name on the Hugging Face hub, or a folder
    threshold: Annotated[float, Meta(gt=0, le=1)] = 0.85  # the least cosine similarity of two merged queries
