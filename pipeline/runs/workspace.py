"""What is open while a run lasts."""

from dataclasses import dataclass, field

from querymill.runs.answers import FolderAnswers
from querymill.runs.ids import RowIds
from querymill.runs.inputs import Inputs
from querymill.runs.known_pages import KnownPages
from querymill.runs.spool import Spool
from querymill.runs.summary import Tally
from querymill.sinks.folder.writer import Folder
from querymill.stages.cache.stage import Cache
from querymill.stages.limit.budget import Budget
from querymill.stages.pages.backlog import Backlog
from querymill.stages.records import Ticket


@dataclass(slots=True)
class Workspace:
    folder: Folder
    ids: RowIds
    answers: FolderAnswers
    pages: KnownPages
    backlog: Backlog
    spool: Spool | None  # None for a stream
    cache: Cache | None
    budget: Budget
    inputs: Inputs
    tally: Tally = field(default_factory=Tally)
    tickets: dict[str, list[Ticket]] = field(default_factory=dict)  # paid for by earlier runs, by search key
    trial: list[str] | None = None  # with a limit, the ids of the rows within it

    def drop_scratch(self) -> None:
        for each in (self.ids, self.answers, self.pages, self.backlog):
            each.close()
