"""The code blocks of a guide, and running its commands as they stand there."""

import re
import shlex
from pathlib import Path

from support.command import querymill


def blocks(guide, language):
    text = (Path(__file__).parents[2] / "docs/guides" / guide).read_text("utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def follow(block):
    """Run each line in this process, and return what each printed. All must succeed."""
    results = [querymill(*shlex.split(line)[1:]) for line in block.splitlines()]
    assert not [each.err for each in results if each.code]
    return results
