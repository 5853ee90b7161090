"""What our commands add to typer's: grouped help, and advice on words that a shell has split or expanded."""

import os
import re
from pathlib import Path
from typing import Any

from typer.core import TyperCommand

from querymill.cli.flags import ADVANCED, LIST, MONEY, RESUMING, SEARCH
from querymill.stages.errors import UsageError
from querymill.stages.text import shown

_TAKE_GLOBS = ("sql", "report")
_FEW_FLAGS = 12
_RANGE = re.compile(r"  \[[^][ ]*x[<>]=[^][ ]*\]$|; [^][ ]*x[<>]=[^][ ]*(?=\]$)")  # as typer writes one: x>=1


class Command(TyperCommand):
    """Shows each flag under the heading that its `rich_help_panel` names, unless there are only a few."""

    allow_extra_args = True  # so that `invoke` can explain them

    def get_short_help_str(self, limit: int = 0) -> str:
        """The first sentence, whole."""
        return " ".join(re.split(r"(?<=\.)\s", self.help or "")[0].split())

    def format_options(self, ctx: Any, formatter: Any) -> None:
        headings = ("Arguments", "Options", LIST, SEARCH, MONEY, RESUMING, ADVANCED)
        groups: dict[str, list[tuple[str, str]]] = {heading: [] for heading in headings}
        parameters = self.get_params(ctx)
        for parameter in parameters:
            panel = getattr(parameter, "rich_help_panel", None) if len(parameters) > _FEW_FLAGS else None
            if line := parameter.get_help_record(ctx):
                name, words = line[0], _RANGE.sub("", line[1])
                if parameter.param_type_name == "argument":
                    groups["Arguments"].append((parameter.metavar or name, words))
                else:
                    groups.setdefault(panel or "Options", []).append((name, words))
        for heading, lines in groups.items():
            if lines:
                with formatter.section(heading):
                    formatter.write_dl(lines)

    def invoke(self, ctx: Any) -> Any:
        if ctx.args:
            several = self.name in ("run", "bench") and os.path.lexists(ctx.args[0])
            advice = (
                "Give one list: join the files, or run each into a folder of its own."
                if several
                else "Put a value that has spaces in quotes, and repeat a flag to give it several values."
            )
            raise UsageError(f"{self.name}: {shown(ctx.args[0])} is one argument too many. {advice}")
        return super().invoke(ctx)


class FolderCommand(Command):
    """Takes one DIR, and says what to do when the shell has made several of it."""

    def invoke(self, ctx: Any) -> Any:
        query = ctx.params.get("query")
        words = [str(word) for word in (ctx.params["folder"], query, *ctx.args) if word is not None]
        # `sql out results` is no glob, even beside a folder called results.
        if ctx.args or (query and _is_folder(query) and not _is_name(query)):
            raise UsageError(self._advice(words, ctx.args))
        return super().invoke(ctx)

    def _advice(self, words: list[str], surplus: list[str]) -> str:
        if not os.path.lexists(words[1]):
            quoted = (
                "the SQL in quotes, and a glob too"
                if self.name == "sql"
                else "a value that has spaces in quotes"
            )
            return f"{self.name}: {shown(surplus[0])} is one argument too many. Put {quoted}."
        paths = [word for word in words if os.path.lexists(word) and not word.endswith(".sql")] or words
        given = f"{len(paths):,} paths ({', '.join(paths[:2])}{', …' * (len(paths) > 2)})"
        if self.name not in _TAKE_GLOBS:
            return f"{self.name} takes one run folder, and was given {given}. Run it once for each."
        rest = " SQL|NAME" if self.name == "sql" else ""
        return (
            f"{self.name} was given {given}, as when the shell expands a glob. "
            f'Put it in quotes: querymill {self.name} "{_glob_of(paths)}"{rest}'
        )


def _is_folder(word: str) -> bool:
    return os.path.isdir(word) or (word.endswith(".duckdb") and os.path.isfile(word))  # noqa: PTH112, PTH113


def _is_name(word: str) -> bool:
    from querymill.sinks.sql import is_name

    return is_name(word)


def _glob_of(paths: list[str]) -> str:
    levels = zip(*(Path(path).parts for path in paths), strict=False)
    return str(Path(*(names[0] if len(set(names)) == 1 else "*" for names in levels)))
