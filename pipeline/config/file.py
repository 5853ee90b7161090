"""Reading the config, with errors that name the key at fault."""

import difflib
import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import msgspec
from msgspec import Struct

from querymill.config.tables import Config
from querymill.stages.errors import ConfigError

MAX_CONFIG_BYTES = 2**20

ConfigSource: TypeAlias = "str | os.PathLike[str] | Mapping[str, Any] | None"
S = TypeVar("S", bound=Struct)


def load_config(source: ConfigSource, overrides: Mapping[str, Any] = {}) -> tuple[Config, str]:
    """Read a file or a mapping, and return it with a name for messages.

    `overrides` holds flags under dotted names, such as "pages.top"; those that are None were not given.
    """
    source = os.environ.get("QUERYMILL_CONFIG") or {} if source is None else source
    where = "config" if isinstance(source, Mapping) else str(source)
    table = dict(source) if isinstance(source, Mapping) else _read(Path(source))
    convert(table, Config, where)
    for name, value in overrides.items():
        if value is not None:
            section, _, key = name.rpartition(".")
            table |= {section: {**table.get(section, {}), key: value}} if section else {key: value}
    return convert(table, Config, "options"), where


def convert(table: Mapping[str, Any], kind: type[S], where: str, path: str = "") -> S:
    try:
        return msgspec.convert(table, kind)
    except msgspec.ValidationError as error:
        what, _, at = str(error).partition(" - at `$")
        at = (path + at.rstrip("`").replace("[...]", ".NAME")).strip(".")
        if unknown := re.fullmatch("Object contains unknown field `(.*)`", what, re.DOTALL):
            what = f'unknown key "{unknown[1]}"' + suggestion(unknown[1], _field_names(kind, at[len(path) :]))
        raise ConfigError(
            f"{where}: {f'{at}: ' if at else ''}{what.replace('`', '')}. Nothing was sent."
        ) from None


def suggestion(found: str, known: list[str]) -> str:
    if close := difflib.get_close_matches(found, known, 1):
        return f' (did you mean "{close[0]}"?)'
    return f" (there are: {', '.join(known)})" if known else ""


def _field_names(kind: Any, at: str) -> list[str]:
    for name in filter(None, at.split(".")):
        kind = next((each.type for each in msgspec.structs.fields(kind) if each.name == name), None)
        if not (isinstance(kind, type) and issubclass(kind, Struct)):
            return []
    return list(kind.__struct_fields__)


def _read(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_CONFIG_BYTES + 1)
        if len(data) > MAX_CONFIG_BYTES:
            raise ConfigError(f"{path}: a config file may be 1 MB at most. Is this the right file?")
        return tomllib.loads(data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"{path}: cannot read the config ({error.strerror}). Check the path.") from None
    except UnicodeError:
        raise ConfigError(f"{path}: the config is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path}: the config is not valid TOML: {error}. Nothing was sent.") from None
