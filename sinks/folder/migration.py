"""From format 1 to 2: a catalog is written, and each part gains the newer columns, as nulls."""

from itertools import islice
from pathlib import Path

import pyarrow as pa

from querymill.sinks.folder.catalog import editing, read_catalog
from querymill.sinks.folder.parts import open_part, read_part, split_name, write_parts
from querymill.sinks.folder.schema import SCHEMAS

_AT_ONCE = 32  # parts that are on the disk twice


def migrate(folder: Path) -> None:
    """The folder is sound at every step, so after a crash the next run goes on from there."""
    catalog = read_catalog(folder)
    if not catalog.migrating or catalog.borrowed:
        return
    old = (name for name in sorted(catalog.parts) if _is_old(folder, name))
    while names := list(islice(old, _AT_ONCE)):
        write_parts(folder, ((name, _widened(folder, name)) for name in names))
    with editing(folder) as catalog:
        catalog.migrating = False


def _is_old(folder: Path, name: str) -> bool:
    schema = SCHEMAS[split_name(name)[0]]
    with open_part(folder / name) as file:
        return (file.schema_arrow.names, file.schema_arrow.metadata) != (schema.names, schema.metadata)


def _widened(folder: Path, name: str) -> pa.Table:
    schema = SCHEMAS[split_name(name)[0]]
    return pa.Table.from_arrays(read_part(folder / name, schema.names).columns, schema=schema)
