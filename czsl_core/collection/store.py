"""Where the work on collections is saved: one SQLite file, which several apps may share."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from czsl_core.errors import UserError

FORMAT = 3
"""Format 1 was a JSON file for each folder, which `format_1.py` carries over. Format 3 only adds
to format 2, so a file of that format is read as it is, and renumbered at the next write.
"""

Kind = str
"""One of decision, words, collection, rows and carried. A field's name may follow the first two."""
Changes = dict[tuple[Kind, str], Any]
"""New JSON values by their kind and key. None deletes one."""

_PATIENCE_SECONDS = 30
_LATEST = "SELECT coalesce(max(revision), 0) FROM records"
_SCHEMA = (
    "CREATE TABLE records (kind TEXT, key TEXT, value TEXT, revision INT, PRIMARY KEY (kind, key))",
    "CREATE INDEX by_revision ON records (revision)",
)


class Store:
    """Each write has the next revision, so a reader can ask for just what it has not seen."""

    def __init__(self, file: Path) -> None:
        self._file = file

    def revision(self) -> int:
        rows = self._select(_LATEST)
        return rows[0][0] if rows else 0

    def read(self, kind: Kind, after: int = 0) -> dict[str, Any]:
        """What was written after that revision, the newest last. A deleted record is None."""
        query = "SELECT key, value FROM records WHERE kind = ? AND revision > ? ORDER BY revision"
        return {key: json.loads(value) for key, value in self._select(query, kind, after)}

    def get(self, kind: Kind, key: str) -> Any:
        rows = self._select("SELECT value FROM records WHERE kind = ? AND key = ?", kind, key)
        return json.loads(rows[0][0]) if rows else None

    @contextmanager
    def writing(self) -> Iterator[Changes]:
        """The changes are saved whole or not at all. Meanwhile no one else can write."""
        with self._connection(create=True) as database:
            database.execute("BEGIN IMMEDIATE")
            is_new = not self._has_records(database)
            changes: Changes = {}
            yield changes
            if is_new:
                for statement in _SCHEMA:
                    database.execute(statement)
            database.execute(f"PRAGMA user_version = {FORMAT}")
            (latest,) = database.execute(_LATEST).fetchone()
            rows = [(*name, json.dumps(value), latest + 1) for name, value in changes.items()]
            database.executemany("REPLACE INTO records VALUES (?, ?, ?, ?)", rows)
            database.execute("COMMIT")

    def _select(self, query: str, *values: object) -> list[Any]:
        if not self._file.exists():
            return []
        with self._connection() as database:
            if not self._has_records(database):
                return []
            return database.execute(query, values).fetchall()

    def _has_records(self, database: sqlite3.Connection) -> bool:
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if version > FORMAT:
            raise UserError(f"The saved labels '{self._file}' are from a newer czsl: upgrade it.")
        return version > 0

    @contextmanager
    def _connection(self, *, create: bool = False) -> Iterator[sqlite3.Connection]:
        try:
            if create:
                self._file.parent.mkdir(parents=True, exist_ok=True)
            database = sqlite3.connect(self._file, _PATIENCE_SECONDS, isolation_level=None)
            with closing(database):
                yield database
        except (sqlite3.OperationalError, OSError) as error:
            raise UserError(
                f"The saved labels '{self._file}' cannot be used just now ({error}). What was "
                "saved before is intact: fix that, and try again."
            ) from error
        except sqlite3.DatabaseError as error:
            raise UserError(
                f"The saved labels '{self._file}' are damaged ({error}). They are left as they "
                "are: restore the file, or move it away to start again."
            ) from error
