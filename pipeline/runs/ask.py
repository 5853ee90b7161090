"""One invocation of `ask`: open the folder, plan, run the mill with the ask stage, and sum up."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import ExitStack, asynccontextmanager, closing
from dataclasses import asdict, dataclass, field, replace
from itertools import takewhile
from pathlib import Path
from typing import Any

import httpx
import trio

from querymill.config.settings import Settings
from querymill.config.state import open_cache
from querymill.mill import MakeLane, open_mill
from querymill.runs import resume
from querymill.runs.answer_table import TABLES, count_answers, current_rows, refresh_answers
from querymill.runs.job import finish_ask, keep_ask
from querymill.runs.progress import Tally, Watcher
from querymill.runs.questions import Fields, Questions, parse_fields
from querymill.runs.session import Session, StopSignal, offload_for
from querymill.sinks.folder.database import connect
from querymill.sinks.folder.schema import AnswerRow
from querymill.sinks.folder.writer import Folder, open_folder, view_folder
from querymill.stages.ask.evidence import Evidence
from querymill.stages.ask.stage import Asking
from querymill.stages.cache.stage import Cache
from querymill.stages.errors import ConfigError, Notices, UsageError
from querymill.stages.fetch.sending import Context
from querymill.stages.pages.content import count_tokens
from querymill.stages.records import Progress

_USUAL_TOKENS_A_FIELD = 60  # a value and a sentence, in JSON
_FAILURES = """
SELECT reason, count(*) FROM answers WHERE status = 'failed' AND field IN ?
GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 3
"""
_PENDING_IN_TRIAL = """
SELECT count(DISTINCT row_number) FROM answers WHERE status = 'pending' AND field IN ? AND row_number <= ?
"""


@dataclass(slots=True)
class AskPlan:
    """What `ask` is about to do. Tokens and `cost_usd` are estimates, and `most_usd` cannot be passed."""

    model: str | None
    fields: list[str]
    first_questions: list[str] = field(default_factory=list)
    rows: int = 0
    to_do: int = 0  # rows that are not done, less those that are like an earlier one
    cached: int = 0  # of those
    not_searched: int = 0
    beyond_limit: int = 0
    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = 0.0  # None if the price is not known
    most_usd: float | None = 0.0
    budget_left_usd: float | None = None


@dataclass(slots=True)
class AskSummary:
    """How the fields that were asked for stand, and what this invocation spent on them."""

    answers: dict[str, dict[str, int]]  # the rows with each status, by field
    requests: int
    rate_limited: int
    cost_usd: float
    rows_pending: int  # those beyond a trial's limit aside
    rows_beyond_limit: int
    failures: dict[str, int]  # the commonest reasons
    pending_reasons: list[str]
    pending_kinds: list[str]  # the same in fixed words, such as "budget"
    interrupted: bool
    stopped: bool  # before all was done, as by a budget or a full disk
    simulated: bool
    duration_s: float

    @property
    def exit_code(self) -> int:
        if self.interrupted:
            return 130
        return 4 if self.rows_pending or self.stopped else 3 if self.failures else 0

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)


class Ask:
    """`confirm` is shown the plan. `transport` and `clock` are for tests, as with a `Run`."""

    def __init__(
        self,
        settings: Settings,
        fields: Fields,
        out: Path,
        watcher: Watcher,
        confirm: Callable[[AskPlan], bool] = lambda plan: True,
        transport: httpx.AsyncBaseTransport | None = None,
        clock: trio.abc.Clock | None = None,
    ) -> None:
        self.settings, self.fields, self.out = settings, parse_fields(fields), out
        if not settings.model and self.fields != parse_fields(None):
            names = ", ".join([*self.settings.config.models, "openai/MODEL", "ollama/MODEL"])
            raise UsageError(
                f"Fields need a language model. Name one with --model: {names}, or sandbox for a simulated "
                "one. Without --field, each row's query is answered by quotation."
            )
        self.interrupted = self.sending = False
        self._watcher, self._confirm, self._transport, self._clock = watcher, confirm, transport, clock
        self._stop, self._notify = StopSignal(), Notices(watcher.warn)
        self._last_row = 0  # within the limit

    def interrupt(self) -> None:
        """Let requests in flight land, then end. Safe from any thread or signal handler."""
        self.interrupted = True
        self._stop.set()

    def execute(self) -> AskPlan | AskSummary:
        """Blocks. Returns the plan alone after a dry run, or if it is declined."""
        if not (dry_run := self.settings.dry_run):
            self.settings.require_keys()
        with ExitStack() as stack:
            hold = stack.enter_context
            folder = hold((view_folder if dry_run else open_folder)(self.out, offload_for(self._clock)))
            settings = resume.with_folder_settings(folder, self.settings)
            cache = hold(open_cache(settings, self._notify)) if settings.model else None
            questions = hold(closing(Questions(self.fields, settings, cache)))
            draft, names = folder.draft("answers"), {each.name for each in self.fields}
            with connect(folder.path) as db:
                db.execute("SET threads = 1")  # each would hold a batch of whole pages
                questions.load(db, str(self.out))
                for rows in current_rows(db):
                    draft.add([row for row in rows if row.field not in names])
            plan = self._plan(questions, draft.add)
            if (budget := settings.config.budget) is not None:
                _require_price(plan)
                plan.budget_left_usd = max(0.0, budget - resume.spent_usd(folder))
            if dry_run or not self._confirm(plan):
                return plan
            self.sending = True
            texts = {each.name: each.text for each in self.fields}
            keep_ask(folder, self.settings, texts, needs_searches=bool(plan.not_searched))
            session = Session(folder, settings, self._watcher, self._stop, Tally(0), self._notify, "ask")
            draft.commit()
            refresh_answers(folder)
            session.send(lambda: self._send(session, settings, questions, cache, plan), self._clock)
            return self._summarise(session, folder, plan)

    def _plan(self, questions: Questions, keep: Callable[[Sequence[AnswerRow]], None]) -> AskPlan:
        """Go through the rows once, and give `keep` their answers, pending as yet."""
        chat, model = questions.chat, self.settings.model
        plan = AskPlan(model.name if model else None, [each.name for each in self.fields])
        most, some = 0.0, list[AnswerRow]()
        for answers, task, beyond_limit, searched in questions.rows():
            if self.interrupted:
                raise KeyboardInterrupt
            if len(some := some + answers) >= 512:
                keep(some)
                some = []
            plan.first_questions = plan.first_questions or [
                each.question for each in answers if each.question
            ]
            plan.rows += 1
            plan.beyond_limit += beyond_limit
            plan.not_searched += not (searched or beyond_limit)
            plan.to_do += bool(task.fields or task.cached)
            plan.cached += bool(task.cached and not task.fields)
            self._last_row = self._last_row if beyond_limit else answers[0].row_number
            if chat and task.fields:
                frame = replace(task, evidence=Evidence(task.evidence.queries, [], [])).prompt(0)
                tokens = count_tokens(frame) + min(questions.evidence_tokens, task.evidence.tokens)
                plan.requests += 1
                plan.input_tokens += tokens
                plan.output_tokens += _USUAL_TOKENS_A_FIELD * len(task.fields)
                most += chat.worst_usd(4 * tokens, len(task.fields)) or 0
        keep(some)
        if chat:
            each = max(1, plan.requests)
            usual = chat.usd(plan.input_tokens / each, plan.output_tokens / each)
            plan.cost_usd, plan.most_usd = (None, None) if usual is None else (usual * plan.requests, most)
        return plan

    async def _send(
        self, session: Session, settings: Settings, questions: Questions, cache: Cache | None, plan: AskPlan
    ) -> None:
        @asynccontextmanager
        async def open_stage(
            served: Settings, context: Context, make_lane: MakeLane
        ) -> AsyncIterator[Asking]:
            tasks = (row.task for row in takewhile(lambda row: not row.beyond_limit, questions.rows()))
            lane = make_lane(served.model) if served.model else None
            progress = Progress("rows asked", to_do=plan.to_do)
            yield Asking(
                tasks, progress, context, lane, questions.evidence_tokens, cache, session.folder.offload
            )

        async with open_mill(
            settings, session, stages=[open_stage], cache=cache, transport=self._transport
        ) as mill:
            await session.drive(mill)

    def _summarise(self, session: Session, folder: Folder, plan: AskPlan) -> AskSummary:
        ending, tally = session.summary(interrupted=self.interrupted), session.tally
        with session.surviving_write_errors():
            refresh_answers(folder)
        with connect(folder.path, small=True, tables=TABLES) as db:
            counts = count_answers(db)
            [(pending,)] = db.execute(_PENDING_IN_TRIAL, [plan.fields, self._last_row]).fetchall()
            failures = dict(db.execute(_FAILURES, [plan.fields]).fetchall())
        if plan.not_searched:
            ending.pending_reasons.append("Some rows' searches or pages are not done.")
        ending.stopped = bool(pending or ending.pending_reasons)
        session.finish(ending)
        if not ending.stopped:
            with session.surviving_write_errors():
                finish_ask(folder, has_failures=bool(failures))
        return AskSummary(
            answers={name: counts.get(name, {}) for name in plan.fields},
            requests=tally.requests,
            rate_limited=tally.rate_limited,
            cost_usd=round(tally.cost_usd, 9),
            rows_pending=pending,
            rows_beyond_limit=plan.beyond_limit,
            failures=failures,
            pending_reasons=ending.pending_reasons,
            pending_kinds=ending.pending_kinds,
            interrupted=self.interrupted,
            stopped=bool(ending.pending_reasons),
            simulated=bool(self.settings.model and self.settings.model.simulated),
            duration_s=ending.duration_s,
        )


def _require_price(plan: AskPlan) -> None:
    if plan.cost_usd is None:
        raise ConfigError(
            f"There is a budget, but the price of {plan.model} is not known. Nothing was sent. Under "
            f'[models."{plan.model}"], set price = {{ input = 0.15, output = 0.60 }} to its USD for a '
            "million tokens; or lift the budget with --budget none."
        )
