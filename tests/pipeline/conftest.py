import random

import pytest
from trio._core import _run


@pytest.fixture(autouse=True)
def seeded(request, monkeypatch):
    """Backoff and the order of trio's tasks are random. Trio has no public way to seed its own."""
    seed = getattr(request.node, "callspec", None) and request.node.callspec.params.get("seed")
    random.seed(seed or 0)
    monkeypatch.setattr(_run, "_ALLOW_DETERMINISTIC_SCHEDULING", True)
    monkeypatch.setattr(_run, "_r", random.Random(seed or 0))
