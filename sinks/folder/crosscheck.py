"""What the parts of a folder with no catalog, as in format 1, can tell about each other."""

import json
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from querymill.sinks.folder.parts import open_part, part_name, read_part, split_name
from querymill.sinks.folder.schema import SCHEMAS
from querymill.stages.errors import DamageError

MISSING = "is missing"
FOREIGN = "does not belong to this folder"
_FIRST_TABLES = ("queries", "results", "attempts", "errors", "pages", "replies", "runs")


class CrossCheck:
    """`live` says that some rows are still in the journal. If `whole`, every value is read."""

    def __init__(self, folder: Path, names: set[str], *, live: bool, whole: bool) -> None:
        self.problems: dict[str, str] = {}
        self.unbooked_usd = 0.0  # known to have been spent, and in no sound part of `attempts`
        self._folder = folder
        self._rows: dict[str, int] = {}
        for name in sorted(names):
            self._open(name, whole)
        if names:
            empty = {part_name(table, 0) for table in _FIRST_TABLES}
            self.problems |= dict.fromkeys(empty - names if len(self._numbers("runs")) else (), MISSING)
        runs = [row for number in self._numbers("runs") for row in self._read("runs", number).to_pylist()]
        self._check_origins({run["run_id"] for run in runs})
        forgetting = (folder / "journal" / "forgotten.parquet").exists()  # failed rows are half removed
        for number in sorted(
            {*self._numbers("queries"), *self._numbers("results"), *self._numbers("errors")}
        ):
            self._check_segment(number, forgetting)
        self._check_totals(runs, complete=not live and not forgetting)

    @property
    def sound(self) -> list[str]:
        return [name for name in self._rows if name not in self.problems]

    def _numbers(self, table: str) -> list[int]:
        return [number for each, number in map(split_name, self.sound) if each == table and number]

    def _read(self, table: str, number: int, *columns: str) -> pa.Table:
        """No rows, if the part is absent or bad."""
        name, wanted = part_name(table, number), list(columns) or SCHEMAS[table].names
        if name in self._rows and name not in self.problems:
            try:
                return read_part(self._folder / name, wanted)
            except DamageError:
                self.problems[name] = "cannot be read"
        return pa.Table.from_batches([], SCHEMAS[table]).select(wanted)

    def _open(self, name: str, whole: bool) -> None:
        table, number = split_name(name)
        try:
            with open_part(self._folder / name) as file:
                self._rows[name] = file.metadata.num_rows
                fields, ours = file.schema_arrow, SCHEMAS[table]
                fits = fields.names[:2] == ours.names[:2] and all(
                    each.name in ours.names and each.type == ours.field(each.name).type for each in fields
                )
                if not fits or (self._rows[name] and not number and table in _FIRST_TABLES):
                    self.problems[name] = "does not hold what this table should"
                for batch in file.iter_batches(256, use_threads=False) if whole else ():
                    batch.validate(full=True)
        except DamageError:
            self.problems[name] = "is cut short or cannot be read"

    def _check_origins(self, run_ids: set[str]) -> None:
        """A part is foreign if it repeats another, or is of a run that has left no other trace here."""
        unknown: dict[str, list[str]] = {}
        for table, key in (("queries", "query_id"), ("attempts", "attempt_id"), ("pages", "canonical_url")):
            firsts = set()
            for number in self._numbers(table):
                for first in self._read(table, number, "run_id", key).slice(0, 1).to_pylist():
                    if (mark := tuple(first.values())) in firsts:
                        self.problems[part_name(table, number)] = FOREIGN
                    elif first["run_id"] and first["run_id"] not in run_ids:
                        unknown.setdefault(first["run_id"], []).append(part_name(table, number))
                    firsts.add(mark)
        for names in unknown.values():
            own = part_name("runs", min(split_name(name)[1] for name in names))
            if own in self.problems:
                continue
            if own in self._rows:  # a part of this folder has been overwritten
                self.problems |= dict.fromkeys(names, "is from another folder")
            elif len({split_name(name)[0] for name in names}) > 1:
                self.problems[own] = MISSING
            else:
                self.problems |= dict.fromkeys(names, FOREIGN)

    def _check_segment(self, number: int, forgetting: bool) -> None:
        """A row of `queries` says how many hits and errors the parts of the same number hold."""
        name = part_name("queries", number)
        rows = self._read("queries", number, "query_id", "status", "result_count")
        expected = {"results": pc.sum(rows["result_count"]).as_py() or 0}
        if not forgetting:
            expected["errors"] = rows["status"].to_pylist().count("failed")
        for table, count in expected.items():
            other = part_name(table, number)
            if name in self.problems or other in self.problems:
                continue
            if name not in self._rows:
                if self._rows.get(other):
                    ours = any(part_name(each, number) in self._rows for each in ("attempts", "runs"))
                    self.problems |= {name: MISSING} if ours else {other: FOREIGN}
                continue
            ids = self._read(table, number, "query_id")["query_id"]
            if len(ids) != count or not pc.all(pc.is_in(ids, rows["query_id"]), min_count=0).as_py():
                mismatch = f"does not match {name}" if other in self._rows else MISSING
                self.problems.setdefault(other, mismatch)

    def _check_totals(self, runs: list[dict[str, Any]], complete: bool) -> None:
        """Requests are never removed, and rows only by a later run, so a summary is a lower bound."""
        counts = Counter[str]()
        for name in self.sound:
            counts[split_name(name)[0]] += self._rows[name]
        summary: dict[str, Any] = {}
        for run in runs if complete else runs[:-1]:  # the last one's may count what is still in the journal
            with suppress(TypeError, ValueError):
                summary = dict(json.loads(run["summary"]))
        expected = {"attempts": summary.get("requests", 0), "pages": summary.get("pages_ok", 0)}
        if complete and runs and runs[-1]["summary"]:
            expected["queries"] = summary.get("queries_attempted", 0)
        booked, charged = (self._cost(table) for table in ("attempts", "queries"))
        self.unbooked_usd = round(max(0, charged - booked, summary.get("cost_usd", 0) - booked), 9)
        if self.unbooked_usd > 1e-6:
            expected["attempts"] = max(expected["attempts"], counts["attempts"] + 1)
        for table, count in expected.items():
            named = (name for name, problem in self.problems.items() if problem != FOREIGN)
            if counts[table] < count and not any(name.startswith(f"{table}/") for name in named):
                self.problems[self._first_gap(table)] = f"{MISSING}, or another part of {table} is"

    def _cost(self, table: str) -> float:
        costs = (self._read(table, number, "cost_usd")["cost_usd"] for number in self._numbers(table))
        return sum(pc.sum(each).as_py() or 0.0 for each in costs)

    def _first_gap(self, table: str) -> str:
        names = (part_name(table, number) for number in range(1, len(self._rows) + 2))
        return next(name for name in names if name not in self._rows)
