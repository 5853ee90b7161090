"""Asking the caller's leave before a search or a fetch."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

from querymill.stages.text import storable


@dataclass(frozen=True, slots=True)
class Action:
    """What is about to be done. `target` is the query or the URL."""

    kind: Literal["search", "fetch"]
    target: str
    tenant: str | None = None
    correlation_id: str | None = None


Approve: TypeAlias = Callable[[Action], Awaitable[str | bool | None] | str | bool | None]


async def refusal(approve: Approve | None, action: Action) -> str | None:
    """The callback refuses by returning its reason, or False. None and True allow."""
    verdict = approve(action) if approve else None
    if inspect.isawaitable(verdict):
        verdict = await verdict
    if verdict is None or verdict is True:
        return None
    return f"the {action.kind} was refused: {storable(str(verdict or 'no reason was given'))}"
