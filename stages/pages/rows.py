"""The old name of the backlog."""

from querymill.stages.pages.backlog import Backlog

PageBacklog = Backlog
