"""What a folder remembers of its job, so that `querymill resume DIR` needs nothing else.

The job is kept in `querymill.json`: the config and the keywords as they were given, less any secret, and a
hash of the list. Resuming makes the same `Settings` of them again. The budget is not taken from there, since
the folder keeps its own. Each `ask` is kept beside it in the same way, until nothing of it is left to do.

A snapshot is a run folder named for its day, inside the folder that the user gave.
"""

import hashlib
import os
import shlex
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from querymill.config.file import ConfigSource, config_path, read_config
from querymill.config.settings import SECRET, Settings, ask_settings, make_settings
from querymill.sinks.folder.catalog import MANIFEST, latest_snapshot, not_a_run_folder, read_manifest
from querymill.sinks.folder.database import connect
from querymill.sinks.folder.writer import Folder
from querymill.stages.cache.settings import Freshness
from querymill.stages.errors import ConfigError, DamageError, InputError, UsageError, log, read_error
from querymill.stages.text import duration, storable

_FOR_ONE_RUN = ("budget", "retry_failed", "repair", "dry_run")
_NOT_FOR_ASK = ("providers", "pages", "budget")  # keys of the config
_OLDEST_ANSWER = """
SELECT epoch(min(coalesce(fetched_at, finished_at))) FROM queries SEMI JOIN inputs USING (query_id)
WHERE status <> 'failed'
"""


class StoredSettings(Struct, kw_only=True):
    config: dict[str, Any]
    config_path: str | None
    keywords: dict[str, Any]


class Job(StoredSettings, kw_only=True):
    began_at: float
    list_kind: Literal["file", "pipe", "python"]
    list_hash: str | None  # of a file, whose place is under "list"
    approved: bool  # a callback was asked about each search
    finished: bool = False  # its latest run left nothing pending


class AskJob(StoredSettings, kw_only=True):
    model: str | None
    fields: dict[str, str]  # NAME:TYPE=QUESTION, by name
    needs_searches: bool  # some of its rows had searches or pages pending
    finished: bool = False  # but with failures, which `--retry-failed` asks for again


def job_of(settings: Settings, path: Path | None, *, piped: bool, approved: bool) -> Job:
    """The job to remember. `path` is the list's, if that is a file."""
    config = settings.masked(settings.table)
    if (model := Path(settings.config.similar.model)).is_dir():  # the one path that a config can hold
        config["similar"] = config.get("similar", {}) | {"model": str(model.resolve())}
    return Job(
        began_at=settings.began_at,
        config=config,
        config_path=_config_file(settings),
        keywords=_as_stored(_without(settings.keywords, _FOR_ONE_RUN)),
        list_kind="file" if path else "pipe" if piped else "python",
        list_hash=_hash(path) if path else None,
        approved=approved,
    )


def keep_job(folder: Folder, job: Job, path: Path | None) -> None:
    """The list's place is noted twice, in case it moves together with the folder. No export overwrites it."""
    facts = {"job": msgspec.to_builtins(job)}
    if path:
        facts["list"] = [storable(str(path))]
        with suppress(ValueError):  # another drive
            facts["list"].append(storable(os.path.relpath(path, folder.path.resolve())))
    folder.describe(facts)


def keep_ask(folder: Folder, settings: Settings, fields: dict[str, str], *, needs_searches: bool) -> None:
    """It takes the place of earlier requests for the same fields."""
    job = AskJob(
        config=settings.masked(_without(settings.table, _NOT_FOR_ASK)),
        config_path=_config_file(settings),
        keywords=_as_stored(_without(settings.keywords, (*_FOR_ONE_RUN, *_NOT_FOR_ASK))),
        model=settings.model.name if settings.model else None,
        fields=fields,
        needs_searches=needs_searches,
    )
    asks = [replace(each, fields=_without(each.fields, fields)) for each in _read_asks(folder.path)]
    folder.describe({"asks": msgspec.to_builtins([each for each in (*asks, job) if each.fields])})


def finish_ask(folder: Folder, *, has_failures: bool) -> None:
    """Of the one that was kept last."""
    *earlier, job = _read_asks(folder.path)
    folder.describe({"asks": msgspec.to_builtins(earlier + [replace(job, finished=True)] * has_failures)})


def unfinished_asks(folder: Path) -> list[AskJob]:
    return [job for job in _read_asks(folder) if not job.finished]


def check_fresh(folder: Path, settings: Settings) -> None:
    """After a run that had nothing to do: a scheduled one must not pass old answers off as new."""
    if settings.resuming or settings.config.cache.max_age in (None, ""):
        return
    with connect(folder, small=True) as db:
        [(oldest,)] = db.execute(_OLDEST_ANSWER).fetchall()
    if oldest and (age := time.time() - oldest) > Freshness(settings.config.cache).max_age:
        step = (
            "--snapshot makes one folder a day"
            if settings.snapshot
            else "Add --snapshot to search afresh each day"
        )
        raise UsageError(
            f"{folder}: is finished, but its answers are up to {duration(age)} old, which is more than "
            f"--max-age. Nothing was sent, since a folder buys each search once. {step}. To search again "
            "now, give -o a new folder."
        )


def settings_for_run(out: Path, config: ConfigSource, keywords: dict[str, Any]) -> tuple[Settings, Path]:
    """The settings of a run, and the folder that it writes. A folder keeps the day on which it began."""
    if out.suffix.lower() in (".csv", ".tsv", ".xlsx", ".json", ".jsonl") and not out.exists():
        folder = shlex.quote(str(out.with_suffix("")))
        raise UsageError(
            f"{out}: a run writes a folder, not a file. Nothing was sent. Run into {folder}, and then make "
            f"the file with: querymill export {folder} -o {shlex.quote(str(out))}"
        )
    now = time.time()
    if keywords.get("snapshot"):
        out /= f"{datetime.fromtimestamp(now, UTC):%F}"
    try:
        job = _read_job(out)[0]
    except DamageError:  # opening the folder reports that, or repairs it
        job = None
    if job and job.keywords.get("snapshot"):
        keywords = keywords | {"snapshot": True}
    return make_settings(config, began_at=job.began_at if job else now, **keywords), out


def settings_for_resume(
    folder: Path,
    queries: object,
    config: ConfigSource,
    keywords: dict[str, Any],
    *,
    approved: bool = False,
    warn: Callable[[str], None],
) -> tuple[Settings, object]:
    """The settings and the list to go on with. `queries` and `config` replace the job's own."""
    job, places = _read_job(folder)
    if not job:
        raise UsageError(
            f"{folder}: does not remember a job: an older querymill made it, or no run has begun in it. "
            "Nothing was sent. Give its `querymill run` command once more; from then on `resume` works."
        )
    if job.approved and not approved:
        raise UsageError(
            f"{folder}: its searches were put to an `approve` callback, which a folder cannot keep. Nothing "
            "was sent. Call querymill.resume(folder, approve=...) from Python."
        )
    queries = _find_list(folder, job, places) if queries is None else queries
    remembered = _without(job.keywords, ("retry_empty",) if job.finished else ())
    if job.finished and not any(map(keywords.get, ("retry_failed", "retry_empty", "repair"))):
        remembered.pop("limit", None)  # a trial is finished, or mended, before the rest is bought
    table = _remembered_config(folder, job, warn) if config is None else config
    settings = make_settings(table, began_at=job.began_at, **remembered | keywords)
    if config is None:
        _go_on_remembering(settings, job)
    settings.resuming = True
    return settings, queries


def settings_for_ask(
    folder: Path, config: ConfigSource, model: str | None, keywords: dict[str, Any]
) -> Settings:
    """With no config, that of the folder's run. Its file is read afresh: models are often added later."""
    job = _read_job(folder)[0]
    if config is not None or config_path(None) or not job:
        return ask_settings(config, model, keywords)
    if job.config_path and Path(job.config_path).is_file():
        table = _without(read_config(job.config_path)[0], _NOT_FOR_ASK)
        settings = ask_settings(table, model, keywords)
        settings.config_path = Path(job.config_path)
        return settings
    return ask_settings(_remembered_config(folder, job, log.warning, _NOT_FOR_ASK), model, keywords)


def asks_to_resume(
    folder: Path, config: ConfigSource, keywords: dict[str, Any], warn: Callable[[str], None]
) -> list[tuple[Settings, list[str]]]:
    """The settings and the fields of each `ask` that has something left to do."""
    given = {name: value for name, value in keywords.items() if name in ("budget", "retry_failed", "dry_run")}
    asks = []
    for job in _read_asks(folder) if keywords.get("retry_failed") else unfinished_asks(folder):
        table = _remembered_config(folder, job, warn, _NOT_FOR_ASK) if config is None else config
        settings = ask_settings(table, job.model, job.keywords | given)
        if config is None:
            _go_on_remembering(settings, job)
        asks.append((settings, list(job.fields.values())))
    return asks


def only_asks_are_left(folder: Path, queries: object = None, keywords: Collection[str] = ()) -> bool:
    """Whether `resume` leaves the searches alone, lest a trial's questions buy the whole list."""
    job, asks = _read_job(folder)[0], unfinished_asks(folder)
    wanted = queries is not None or not set(keywords) <= {"budget", "dry_run"}
    return bool(asks) and not (wanted or (job and not job.finished) or any(a.needs_searches for a in asks))


def run_folder(given: Path) -> Path:
    """The folder that a command acts on: the one that is given, or its latest snapshot."""
    folder = latest_snapshot(given)
    if not (folder / MANIFEST).exists():
        raise not_a_run_folder(folder)
    return folder


def resume_command(folder: Path) -> str | None:
    """The command that goes on with the folder's job, or None if only the first call can."""
    job = _read_job(folder)[0]
    if only_asks_are_left(folder):
        return _command(folder)
    if not job or job.approved or job.list_kind == "python":
        return None
    return _command(folder) + " --list -" * (job.list_kind == "pipe")


def _command(folder: Path) -> str:
    return f"querymill resume {shlex.quote(str(folder))}"


def _read_job(folder: Path) -> tuple[Job | None, list[str]]:
    """With the places where its list may be."""
    manifest = read_manifest(folder) or {}
    try:
        job: Job | None = msgspec.convert(manifest.get("job"), Job | None)
        return job, msgspec.convert(manifest.get("list", []), list[str])
    except msgspec.ValidationError:
        return None, []


def _read_asks(folder: Path) -> list[AskJob]:
    try:
        return msgspec.convert((read_manifest(folder) or {}).get("asks", []), list[AskJob])
    except msgspec.ValidationError:
        return []


def _find_list(folder: Path, job: Job, places: list[str]) -> Path:
    """The list may have stayed where it was, or moved together with the folder."""
    if job.list_kind != "file" or not places:
        what, how = {
            "pipe": ("came through a pipe", f"Pipe it into `{_command(folder)} --list -`"),
            "python": ("was a Python object", "Call querymill.resume(folder, queries=...) with it"),
        }.get(job.list_kind, ("has no known place", "Give it with --list FILE"))
        raise InputError(f"{folder}: its list {what}, so it cannot be read again. Nothing was sent. {how}.")
    paths = [path for place in places if (path := Path(os.path.normpath(folder.resolve() / place))).is_file()]
    for path in paths:
        if _hash(path) == job.list_hash:
            return path
    if not paths:
        raise InputError(
            f"{folder}: its list, {places[0]}, is gone. Nothing was sent. "
            f"Put it back, or say where it is now: {_command(folder)} --list FILE"
        )
    raise InputError(
        f"{folder}: its list, {paths[0]}, has changed since the last run. Nothing was sent. To go on with it "
        f"as it is, and buy only what is missing: {_command(folder)} --list {shlex.quote(str(paths[0]))}"
    )


def _remembered_config(
    folder: Path, job: StoredSettings, warn: Callable[[str], None], leave_out: tuple[str, ...] = ()
) -> dict[str, Any]:
    """The config as it was. Only its secrets are read from its file again."""
    try:
        current = _as_stored(read_config(job.config_path)[0]) if job.config_path else {}
    except ConfigError:
        current = {}
    table: dict[str, Any] = _with_secrets(job.config, current)
    if missing := list(_secrets(_without(table, leave_out))):
        source = f"{job.config_path} no longer has it" if job.config_path else "it came from no file"
        raise ConfigError(
            f"{folder}: {missing[0]} in its config is a secret, which a folder does not keep, and {source}. "
            "Nothing was sent. Give the config with -c FILE (in Python, config=...)."
        )
    if current and _without(current, ("similar", *leave_out)) != _without(table, ("similar", *leave_out)):
        warn(
            f"{job.config_path} has changed, but the folder goes by the config that it remembers. "
            f"To use the new one, add -c {shlex.quote(str(job.config_path))}"
        )
    return _without(table, ("budget", *leave_out))


def _go_on_remembering(settings: Settings, job: StoredSettings) -> None:
    """Have settings that were made of a job's config be stored as that config again."""
    settings.table = job.config
    settings.config_path = Path(job.config_path) if job.config_path else None


def _config_file(settings: Settings) -> str | None:
    file = settings.config_path
    return storable(str(file.resolve())) if file and file.is_file() else None


def _with_secrets(stored: Any, current: Any) -> Any:
    if stored == SECRET:
        return SECRET if current is None else current
    if not isinstance(stored, dict):
        return stored
    found = current if isinstance(current, dict) else {}
    return {name: _with_secrets(value, found.get(name)) for name, value in stored.items()}


def _secrets(table: dict[str, Any]) -> Iterator[str]:
    """The dotted names of the values that were left out."""
    for name, value in table.items():
        if isinstance(value, dict):
            yield from (f"{name}.{inner}" for inner in _secrets(value))
        elif value == SECRET:
            yield name


def _hash(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise read_error(path, error) from None


def _without(values: dict[str, Any], names: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name not in names}


def _as_stored(values: dict[str, Any]) -> dict[str, Any]:
    stored: dict[str, Any] = msgspec.to_builtins(values, str_keys=True, enc_hook=str)
    return stored
