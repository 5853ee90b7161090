"""Warnings, without the same one over and over."""

import logging
import math
import time
from collections.abc import Callable

REPEAT_AFTER_S = 600
_KEPT = 200

log = logging.getLogger("querymill")


class Notices:
    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._told: dict[str, float] = {}

    def __call__(self, message: str) -> None:
        if time.monotonic() - self._told.get(message, -math.inf) > REPEAT_AFTER_S:
            self._told = dict(list(self._told.items())[-_KEPT:]) | {message: time.monotonic()}
            self._warn(message)
