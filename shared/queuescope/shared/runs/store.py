"""Finds and replaces whole rows, wherever in the family of tables they lie."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from queuescope.shared.base.database import Connection
from queuescope.shared.base.resources import load_queries
from queuescope.shared.runs.id_filters import Fingerprints, Words, halved, read_filter
from queuescope.shared.runs.progress import UNFINISHED
from queuescope.shared.runs.rows import PLAIN_COLUMNS, Row

LIVE = "live_runs"
COLUMN_LIST = ", ".join(Row._fields)
_FILTER_BYTES = 128 * 1024 * 1024
# In the order of the run_progress type.
_PROGRESS = (
    "task_id", "status", "worker", "sent_at", "received_at", "started_at", "eta", "last_event_at", "retries",
    "wait_seconds", "buffer_wait_seconds", "history",
)  # fmt: skip
_progress_of = attrgetter(*_PROGRESS)
_rest_of = attrgetter(*(name for name in Row._fields if name not in _PROGRESS))
_STATUS = Row._fields.index("status")

_queries = load_queries(__file__, "store")


def on_table(query: str, table: str) -> str:
    """Table names come from `run_segments`, where only a function of the schema makes them up."""
    return query.format(table='"' + table.replace('"', '""') + '"', columns=COLUMN_LIST)


async def lock_runs(connection: Connection) -> None:
    """No index spans the tables, so writers take turns, each for one short transaction."""
    await connection.execute(_queries["lock"])


class Found(NamedTuple):
    table: str
    row: Row


class RunStore:
    """Its methods belong in one transaction that starts with `begin`, on a connection that uses stamps."""

    def __init__(self, *, is_converting: bool = False) -> None:
        self._is_converting = is_converting
        self._segments: list[str] = []
        self._open: dict[str, str] = {}
        self._filters: dict[str, Words] = {}
        self._filtered: list[str] = []

    async def begin(self, connection: Connection) -> None:
        await connection.execute(_queries["lock"] + _queries["use_indexes"])
        segments = await connection.fetch(_queries["segments"], self._is_converting)
        self._segments = [row["name"] for row in segments]
        self._open = {row["kind"]: row["name"] for row in segments if row["is_open"]}
        self._filtered = [row["name"] for row in segments if row["has_filter"]]

    async def load_filters(self, connection: Connection) -> None:
        """Of the segments that `begin` last saw. A filter never changes, so this needs no lock."""
        filters = self._filters = {
            name: self._filters[name] for name in self._filtered if name in self._filters
        }
        for name in self._filtered:
            if name not in filters and (packed := await connection.fetchval(_queries["id_filter"], name)):
                filters[name] = read_filter(packed)
                while sum(words.nbytes for words in filters.values()) > _FILTER_BYTES:
                    largest = max(filters, key=lambda each: len(filters[each]))
                    filters[largest] = halved(filters[largest])

    async def find(self, connection: Connection, task_ids: Sequence[str]) -> dict[str, Found]:
        found = await _read(connection, LIVE, task_ids)
        if not (rest := [task_id for task_id in task_ids if task_id not in found] if found else task_ids):
            return found
        prints = Fingerprints(map(str.encode, rest)) if self._filters else None
        for name in self._segments:
            wanted = rest
            if prints and (words := self._filters.get(name)) is not None:
                wanted = [rest[position] for position in prints.perhaps_in(words)]
            if wanted:
                found |= await _read(connection, name, wanted)
        return found

    async def write(
        self, connection: Connection, new: Sequence[tuple[Any, ...]], changed: Collection[tuple[Found, Row]]
    ) -> None:
        """A new row is a `Row`, or just its `PLAIN_COLUMNS`."""
        added, advanced = list(new), []
        removed: dict[str, list[str]] = defaultdict(list)
        for (table, before), row in changed:
            if table == LIVE and row.status in UNFINISHED and _rest_of(before) == _rest_of(row):
                advanced.append(_progress_of(row))
            else:
                removed[table].append(row.task_id)
                added.append(row)
        if advanced:
            await connection.execute(_queries["advance"], advanced)
        growth: dict[str, int] = defaultdict(int)
        for table, task_ids in removed.items():
            await connection.execute(on_table(_queries["remove"], table), task_ids)
            growth[table] -= len(task_ids)
        for (table, width), rows in self._by_table(added).items():
            await connection.copy_records_to_table(table, records=rows, columns=Row._fields[:width])
            growth[table] += len(rows)
        growth.pop(LIVE, None)
        if growth:
            await connection.execute(_queries["count"], list(growth), list(growth.values()))

    def _by_table(self, rows: list[tuple[Any, ...]]) -> dict[tuple[str, int], list[tuple[Any, ...]]]:
        width = len(PLAIN_COLUMNS)
        succeeded, unsuccessful = self._open["succeeded"], self._open["unsuccessful"]
        tables = {"succeeded": succeeded} | dict.fromkeys(UNFINISHED, LIVE)
        grouped = defaultdict(list)
        # In order of time, the index on it fills its pages.
        rows.sort(key=lambda row: row[0])
        for row in rows:
            short = len(row) == width or not any(row[width:])
            grouped[tables.get(row[_STATUS], unsuccessful), width if short else len(row)].append(
                row[:width] if short else row
            )
        return grouped


async def _read(connection: Connection, table: str, task_ids: Sequence[str]) -> dict[str, Found]:
    rows = map(Row._make, await connection.fetch(on_table(_queries["read"], table), task_ids))
    return {row.task_id: Found(table, row) for row in rows}
