"""The ask stage: one request for each row, whose reply is checked and journaled as it lands."""

import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgspec
import trio

from querymill.stages.ask.chat import Prompt
from querymill.stages.ask.evidence import Evidence, StoredText
from querymill.stages.ask.fields import Field, check, reply_schema
from querymill.stages.cache.stage import Cache
from querymill.stages.fetch.fetcher import Fetcher
from querymill.stages.fetch.lane import Lane
from querymill.stages.fetch.sending import Context
from querymill.stages.records import (
    Deferral,
    Failure,
    Finding,
    ModelReply,
    Options,
    Outcome,
    Progress,
    Query,
)
from querymill.stages.text import load_json

HELD_CHARACTERS = 32 * 2**20  # of the stored texts of the rows that wait for a reply
FAILURES_TO_STOP = 25  # before the first good reply. The model is then at fault, and each one may be paid for


@dataclass(slots=True)
class Task:
    """What is left to do for one row."""

    query_id: str
    evidence: Evidence
    fields: dict[str, Field] = field(default_factory=dict)  # to ask for, by the key of the reply
    cached: list[ModelReply] = field(default_factory=list)

    def prompt(self, evidence_tokens: int) -> str:
        fields = list(self.fields.values())
        lines, questions = [each.line for each in fields], [each.question for each in fields]
        messages = self.evidence.messages(lines, questions, evidence_tokens)
        return msgspec.json.encode(Prompt(messages, reply_schema(fields))).decode()


# Asked when a row keeps failing and no others are left, to tell whether the row or the model is at fault.
_CANARY = Task(
    "",
    Evidence(["sky"], [StoredText(None, "The sky is blue.")], []),
    {"": Field("colour", "text", "What colour is the sky?")},
)


@dataclass
class Asking:
    """Works through `tasks`. With no `lane` there is no model, and each is answered by quotation.

    `offload` runs what takes a while, such as choosing passages, away from the loop that paces requests.
    """

    tasks: Iterator[Task]
    progress: Progress
    context: Context
    lane: Lane | None
    evidence_tokens: int
    cache: Cache | None
    offload: Callable[[Callable[[], Any]], Awaitable[Any]]

    def __post_init__(self) -> None:
        lanes = [self.lane] if self.lane else []
        self.fetchers = [Fetcher([lane], self.context, self._land, lambda _: "normal") for lane in lanes]
        for lane in lanes:
            self.fetchers[0].add_canary(lane.name, Query("", _CANARY.prompt(200), Options()))
        self._most_held = sum(2 * each.policy.concurrency for lane in lanes for each in lane.accounts)
        self._held: dict[str, Task] = {}
        self._landed = trio.lowlevel.ParkingLot()
        self._stopped = self._has_answered = False
        self._failures = 0

    def follow(self, outcomes: Sequence[Outcome]) -> None:
        """Its rows come from the folder, once all their searches and pages are in."""

    def close(self) -> None:
        """It ends by itself, with its rows."""

    def stop(self) -> None:
        self._stopped = True

    async def run(self) -> None:
        for task in self.tasks:
            await trio.lowlevel.checkpoint()
            while self._is_full():
                await self._landed.park()
            if self._stopped:
                break
            await self._start(task)
        while self._held:
            await self._landed.park()

    def _is_full(self) -> bool:
        held = sum(task.evidence.characters for task in self._held.values())
        return bool(self._held) and (len(self._held) >= self._most_held or held > HELD_CHARACTERS)

    async def _start(self, task: Task) -> None:
        if task.cached:
            self.context.write("model_replies", task.cached)
        if not task.fields:
            self.progress.done += bool(task.cached)
        elif not self.lane:
            finding = await self.offload(partial(task.evidence.quotation, time.time()))
            self.context.write("model_replies", [ModelReply(key, None, finding, 0, 0) for key in task.fields])
            self.progress.done += 1
        else:
            prompt = await self.offload(partial(task.prompt, self.evidence_tokens))
            self._held[task.query_id] = task
            self.fetchers[0].submit([Query(task.query_id, prompt, Options(), key=task.query_id)])

    def _land(self, outcomes: list[Outcome]) -> None:
        self._landed.unpark_all()
        for outcome in outcomes:
            task, result = self._held.pop(outcome.query.key), outcome.result
            if isinstance(result, Deferral):
                self.progress.deferrals.add(result)
                self._stopped |= result.kind == "budget" or self.fetchers[0].exhausted
                continue
            if isinstance(result, Failure):
                findings = [Finding("failed", reason=result.message)] * len(task.fields)
            else:
                given = load_json((result.hits[0].text or "").encode())
                findings = [check(each, given.get(each.name), task.evidence) for each in task.fields.values()]
                for warning in result.warnings:
                    self.context.notify(warning)
            self._keep(task, findings, outcome)

    def _keep(self, task: Task, findings: list[Finding], outcome: Outcome) -> None:
        share = outcome.cost_usd / len(findings)
        replies = [
            ModelReply(key, outcome.provider, finding, self.evidence_tokens, share)
            for key, finding in zip(task.fields, findings, strict=True)
        ]
        self.context.write("model_replies", replies)
        if self.cache:
            for reply in replies:
                self.cache.put_reply(reply)
        self.progress.done += 1
        self._has_answered |= any(finding.status != "failed" for finding in findings)
        self._failures += not self._has_answered
        if self._failures == FAILURES_TO_STOP and not self._has_answered:
            why = f"The first {FAILURES_TO_STOP} replies all failed, so no more were bought."
            self.progress.deferrals.add(stop := Deferral("misconfigured", why))
            self.fetchers[0].halt(stop)
