"""Answering a question by quotation, with no language model.

Start at `answer.research`, which searches, reads the pages and cites them. `prose` cuts a page into
sentences, `ranking` scores them against the `question`, and `passages` chooses what to quote.
"""

from querymill.stages.research.answer import Research, render, research

__all__ = ["Research", "render", "research"]
