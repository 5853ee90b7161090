"""A cited, extractive answer to one question."""

from querymill.stages.research.answer import research
from querymill.stages.research.findings import Lead, Passage, Research, Source, render

__all__ = ["Lead", "Passage", "Research", "Source", "render", "research"]
