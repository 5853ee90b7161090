"""Whoever follows a run."""

from querymill.runs.plan import Plan
from querymill.runs.summary import Tally
from querymill.stages.notices import log


class Watcher:
    """This one only logs."""

    asks = False  # whether a person decides on the plan
    progress_every_s = 1.0

    def inform(self, message: str) -> None:
        log.info("%s", message)

    def warn(self, message: str) -> None:
        log.warning("%s", message)

    def confirm(self, plan: Plan) -> bool:
        return True

    def progress(self, tally: Tally) -> None:
        pass
