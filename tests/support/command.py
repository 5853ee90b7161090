"""The `querymill` command, and the folders that it writes."""

import io
import json
import subprocess
import sys
import time
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from functools import cache
from typing import NamedTuple
from unittest.mock import patch

import duckdb
import pytest
import typer.main

from querymill.cli import main

COMMAND = [sys.executable, "-m", "querymill"]
# Typer would build every command's parser anew for each call, which takes longer than a small run.
typer.main.get_command = cache(typer.main.get_command)


class Ran(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def querymill(*arguments):
    """Run the command in this process, which saves a second of imports."""
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    argv = patch("sys.argv", ["querymill", *map(str, arguments)])
    with argv, redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as exit:
        main()
    return Ran(exit.value.code or 0, out.buffer.getvalue().decode(), err.buffer.getvalue().decode())


@contextmanager
def spawned(*arguments, **popen):
    """Run the command as a process of its own, which is killed if it outlives the block."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*COMMAND, *map(str, arguments)], **pipes | popen) as process:
        try:
            yield process
        finally:
            process.kill()


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)


def parquet(folder, sql):
    """Query the Parquet files with plain DuckDB; `{queries}` and the like stand for the tables."""
    tables = {path.name: f"'{path}/*.parquet' AS {path.name}" for path in folder.iterdir()}
    with duckdb.connect() as db:
        return db.execute(sql.format(**tables)).fetchall()


class Job:
    """A list, a config for one Exa-like provider, and a run folder."""

    def __init__(self, directory):
        self.list, self.config, self.out = (directory / name for name in ("list.txt", "config.toml", "out"))

    def queries(self, queries):
        queries = [f"query {n}" for n in range(queries)] if isinstance(queries, int) else queries
        self.list.write_text("".join(f"{query}\n" for query in queries))
        return self

    def provider(self, url, top="", **table):
        table = {"kind": "exa", "base_url": url, "api_key_env": "TEST_KEY", "rate": "unlimited"} | table
        lines = "".join(f"{name} = {json.dumps(value)}\n" for name, value in table.items())
        self.config.write_text(f"{top}\n[providers.main]\n{lines}")
        return self

    def arguments(self, *more):
        return ["run", self.list, "-o", self.out, "-c", self.config, "--json", *more]

    def run(self, *more):
        return querymill(*self.arguments(*more))

    def sql(self, sql):
        return parquet(self.out, sql)
