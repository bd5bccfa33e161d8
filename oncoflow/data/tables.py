"""The permanent copy of each ingested image table. It links stored images to patients after the cache is gone."""

import json
from pathlib import Path

from oncoflow.artifacts.table import Row, Table
from oncoflow.store import Store

TABLE_FILE = "table.json"


def table_key(table: Table) -> str:
    """The store key of an ingested table's permanent copy."""
    return f"tables/{table.key.rpartition('/')[2]}"


def keep_table(store: Store, table: Table) -> None:
    """Store the permanent copy of a table."""

    def build(folder: Path) -> None:
        table.save(folder / TABLE_FILE)

    store.build(table_key(table), build)


def read_table(store: Store, key: str) -> Table | None:
    """The table under a key in `tables/` or `work/ingested/`, or None if there is none."""
    if not (data := store.read_from(key, TABLE_FILE) if key else b""):
        return None
    fields = json.loads(data)
    if "fingerprint" not in fields:
        return Table.model_validate(fields)
    # This is a table of 0.2.0 or earlier, in which each image is stored under the digest of its file.
    # Its `fingerprint` is the table's digest, and a row's `picture` is the digest of its pixels.
    kept = "path", "label", "patients", "file", "masks", "split"
    rows = [
        Row(**{name: row[name] for name in kept}, stored=row["file"], pixel_digest=row["picture"])
        for row in fields["rows"]
    ]
    return Table(rows=rows, digest=fields["fingerprint"], key=key)
