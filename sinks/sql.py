"""SQL over a run folder: the named analyses, their parameters, and a second folder to compare with."""

import difflib
import re
import signal
import socket
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

import duckdb

from querymill.sinks.folder import database
from querymill.sinks.folder.schema import SCHEMAS
from querymill.sinks.views import add_views, query_names, read_query, views_of
from querymill.stages.errors import UsageError
from querymill.stages.text import printable, shown, storable
from querymill.stages.urls import site_filter

_SWITCH = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)


class Analysis(NamedTuple):
    """A file of queries/. Its first line says what it shows, and each `-- :name` line is a parameter."""

    name: str
    description: str
    parameters: dict[str, str]
    sql: str


@cache
def analyses() -> dict[str, Analysis]:
    found = {}
    for name in query_names():
        sql = read_query(name)
        parameters = dict(re.findall(r"^-- :(\w+) +(.*)", sql, re.MULTILINE))
        found[name] = Analysis(name, sql.partition("\n")[0].removeprefix("-- "), parameters, sql)
    return found


def is_name(text: str) -> bool:
    """Whether it names an analysis or a table."""
    return text.lower().replace("-", "_") in (*SCHEMAS, *analyses())


@contextmanager
def select(
    folder: Path, sql: str, parameters: Mapping[str, object] | None = None, other: Path | None = None
) -> Iterator[duckdb.DuckDBPyConnection]:
    """Run SQL, or the analysis or table of that name, and yield the connection to fetch its rows from.

    Parameters become DuckDB variables, and the tables of `other` are `other.queries` and so on.
    DuckDB's errors, also those raised while reading, become UsageError.
    """
    with prepared(folder, sql, parameters, other) as (connection, statement):
        yield connection.execute(statement)


@contextmanager
def prepared(
    folder: Path, sql: str, parameters: Mapping[str, object] | None = None, other: Path | None = None
) -> Iterator[tuple[duckdb.DuckDBPyConnection, duckdb.Statement]]:
    """As `select`, but the last statement is left for the block to run."""
    variables = dict(parameters or {})
    sql = _resolve(storable(sql).strip(), variables, other)
    if views := views_of(sql):
        variables = checked(variables)
    try:
        with database.connect(folder) as connection:
            if other:
                database.add_tables(connection, other, "other")
                variables["other"] = "other"
            set_variables(connection, variables)
            with stopping_at_ctrl_c(connection):
                for catalog in ("other", "memory") if other else ("memory",):
                    add_views(connection.execute(f"USE {catalog}"), views)
            if not (statements := connection.extract_statements(_without_ending(sql))):
                raise UsageError("The SQL holds no statement. `querymill sql DIR` lists the analyses.")
            for statement in statements[:-1]:
                with _running(connection, statement):
                    connection.execute(statement).fetchall()
            with _running(connection, statements[-1]):
                yield connection, statements[-1]
    except duckdb.Error as error:
        raise refusal(error) or UsageError(
            f"{folder}: the SQL failed. {printable(str(error), multiline=True).strip()}\n"
            f'The tables are {", ".join(SCHEMAS)}; "DESCRIBE queries" lists the columns of one.'
        ) from None


def checked(parameters: Mapping[str, object]) -> dict[str, object]:
    """The parameters as the views read them. Several values become one text, with commas between."""
    variables = {
        name: ",".join(map(str, value)) if isinstance(value, list | tuple) else value
        for name, value in parameters.items()
        if value is not None
    }
    if "domain" in variables:
        variables["ascii_hosts"] = ",".join(map(_ascii_host, str(variables["domain"]).split(",")))
    if (switch := str(variables.get("like_for_like", True)).lower()) not in _SWITCH:
        raise UsageError(f"like_for_like must be true or false, not {shown(switch)}.")
    return variables | {"like_for_like": _SWITCH[switch]}


def _ascii_host(site: str) -> str:
    if len(site.split()) != 1 or not (found := site_filter(re.split("[?#]", site)[0].strip())):
        raise UsageError(
            f"{shown(site)} is not a domain, a path or a URL. Write domain=a.org,b.org/blog,https://c.org/page."
        )
    return found.partition("/")[0]


def set_variables(connection: duckdb.DuckDBPyConnection, variables: Mapping[str, object]) -> None:
    for name, value in variables.items():
        connection.execute(f'SET VARIABLE "{name}" = ?', [value])


def refusal(error: duckdb.Error) -> UsageError | None:
    """An analysis refuses a parameter with error('--set NAME: …'), which is no failure of its SQL."""
    said = re.match(r"Invalid Input Error: (--set .*)", str(error), re.DOTALL)
    return UsageError(printable(said[1])) if said else None


@contextmanager
def _running(connection: duckdb.DuckDBPyConnection, statement: duckdb.Statement) -> Iterator[None]:
    """In DuckDB 1.5 a thread that fails interrupts the others, and a stream may report only that.

    The query is then run again, with no rows kept or streamed, to raise the real error.
    """
    try:
        with stopping_at_ctrl_c(connection):
            yield
    except duckdb.InterruptException:
        if statement.type == duckdb.StatementType.SELECT:
            with stopping_at_ctrl_c(connection):
                connection.sql(statement).aggregate("max(hash(COLUMNS(*)))").fetchall()
        raise


@contextmanager
def stopping_at_ctrl_c(connection: duckdb.DuckDBPyConnection) -> Iterator[None]:
    """Ctrl-C stops the query and raises KeyboardInterrupt, however DuckDB passes it on."""
    try:
        with _watching(connection) as pressed:
            yield
    except (duckdb.Error, RuntimeError) as error:
        if pressed.is_set() or str(error) == "Query interrupted":
            raise KeyboardInterrupt from None
        raise


@contextmanager
def _watching(connection: duckdb.DuckDBPyConnection) -> Iterator[threading.Event]:
    """Python handles no signal while DuckDB works, so a thread waits for one and interrupts the query."""
    pressed = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield pressed
        return

    def watch() -> None:
        with receiver:
            while signals := receiver.recv(64):
                if signal.SIGINT in signals:
                    pressed.set()
                    connection.interrupt()

    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    (watcher := threading.Thread(target=watch, daemon=True)).start()
    previous = signal.set_wakeup_fd(sender.fileno())
    try:
        yield pressed
    finally:
        signal.set_wakeup_fd(previous)
        sender.close()
        watcher.join()


def _resolve(text: str, variables: Mapping[str, object], other: Path | None) -> str:
    for variable in variables:
        if variable == "other":
            raise UsageError('"other" is not set like other parameters. Give the second folder with --other.')
        if not re.fullmatch(r"\w+", variable, re.ASCII):
            raise UsageError(f"{variable!r} is not a parameter's name. Use letters, digits and _.")
    if not re.fullmatch(r"[\w-]*", text):
        return text
    name = text.lower().replace("-", "_")
    if name in SCHEMAS:
        return f"FROM {name}"
    if not (analysis := analyses().get(name)):
        close = difflib.get_close_matches(name, analyses(), n=1)
        hint = f'Did you mean "{close[0]}"?' if close else f"The analyses are {', '.join(analyses())}."
        raise UsageError(f'"{text}" is neither SQL nor the name of an analysis. {hint}')
    for variable in [*variables, *(["other"] if other else [])]:
        if variable not in analysis.parameters:
            takes = ", ".join(analysis.parameters) or "none"
            raise UsageError(f'{name} has no parameter "{variable}". It takes: {takes}.')
    if not other and analysis.parameters.get("other", "").endswith("Required."):
        raise UsageError(f"{name} compares two folders. Give the earlier one with --other DIR.")
    return analysis.sql


def _without_ending(sql: str) -> str:
    """DuckDB cannot write Parquet from a statement that has a comment after its semicolon."""
    data = sql.encode()
    offsets = [offset for offset, kind in duckdb.tokenize(sql) if kind != duckdb.token_type.comment]
    return data[: offsets[-1]].decode() if offsets and data.startswith(b";", offsets[-1]) else sql
