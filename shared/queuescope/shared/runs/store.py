"""Finds and replaces whole rows, wherever in the family of tables they lie."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from operator import itemgetter
from typing import Any, cast

from queuescope.shared.base.database import Connection
from queuescope.shared.base.resources import load_queries
from queuescope.shared.runs.id_filters import Fingerprints, Words, halved, read_filter
from queuescope.shared.runs.progress import UNFINISHED
from queuescope.shared.runs.rows import PLAIN_COLUMNS, Row

LIVE = "live_runs"
COLUMN_LIST = ", ".join(Row._fields)
_REMEMBERED_RUNS = 30_000
# Arguments and errors can be long, and such rows are not worth their memory.
_LONGEST_REMEMBERED = 500
_FILTER_BYTES = 128 * 1024 * 1024
# In the order of the run_progress type.
_PROGRESS = (
    "task_id", "status", "worker", "sent_at", "received_at", "started_at", "eta", "last_event_at", "retries",
    "wait_seconds", "buffer_wait_seconds", "history",
)  # fmt: skip
_progress_of = itemgetter(*map(Row._fields.index, _PROGRESS))
_rest_of = itemgetter(*(index for index, name in enumerate(Row._fields) if name not in _PROGRESS))
_TASK_ID, _STATUS = map(Row._fields.index, ("task_id", "status"))

_queries = load_queries(__file__, "store")


def on_table(query: str, table: str) -> str:
    """Table names come from `run_segments`, where only a function of the schema makes them up."""
    return query.format(table='"' + table.replace('"', '""') + '"', columns=COLUMN_LIST)


async def lock_runs(connection: Connection) -> None:
    """No index spans the tables, so writers take turns, each for one short transaction."""
    await connection.execute(_queries["lock"])


async def use_indexes(connection: Connection) -> None:
    """For the rest of a transaction that looks up many runs by their ids."""
    await connection.execute(_queries["use_indexes"])


# A `Row`, or the `PLAIN_COLUMNS` of a run that succeeded.
AnyRow = tuple[Any, ...]
# The table that a run lies in, and its row.
Found = tuple[str, Row]


class RunStore:
    """Its methods belong in one transaction that starts with `begin`, on a connection that uses stamps."""

    def __init__(self, *, is_converting: bool = False) -> None:
        self._is_converting = is_converting
        self._segments: list[str] = []
        self._open: dict[str, str] = {}
        self._filters: dict[str, Words] = {}
        self._filtered: list[str] = []
        # Unfinished runs as this store wrote them, for as long as nobody else takes a turn.
        self._remembered: dict[str, Found] = {}
        self._last_turn = ""

    async def begin(self, connection: Connection) -> None:
        await use_indexes(connection)
        previous, turn, _ = (await connection.fetch(_queries["lock"]))[0]
        # After a rollback the numbers differ too.
        if previous != self._last_turn or len(self._remembered) > _REMEMBERED_RUNS:
            self._remembered = {}
        self._last_turn = turn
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
        remembered = self._remembered
        found = {task_id: remembered[task_id] for task_id in task_ids if task_id in remembered}
        if rest := [task_id for task_id in task_ids if task_id not in found]:
            found |= await _read(connection, LIVE, rest)
        if not (rest := [task_id for task_id in rest if task_id not in found]):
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
        self, connection: Connection, new: Sequence[AnyRow], changed: Collection[tuple[Found, AnyRow]]
    ) -> None:
        added, advanced = list(new), []
        removed: dict[str, list[str]] = defaultdict(list)
        remembered = self._remembered
        for (table, before), row in changed:
            task_id = row[_TASK_ID]
            if table == LIVE and row[_STATUS] in UNFINISHED and _rest_of(before) == _rest_of(row):
                advanced.append(_progress_of(row))
                if task_id in remembered:
                    remembered[task_id] = (LIVE, cast(Row, row))
            else:
                removed[table].append(task_id)
                added.append(row)
                remembered.pop(task_id, None)
        if advanced:
            await connection.execute(_queries["advance"], advanced)
        growth: dict[str, int] = defaultdict(int)
        for table, task_ids in removed.items():
            await connection.execute(on_table(_queries["remove"], table), task_ids)
            growth[table] -= len(task_ids)
        for (table, width), rows in self._by_table(added).items():
            await connection.copy_records_to_table(table, records=rows, columns=Row._fields[:width])
            growth[table] += len(rows)
            if table == LIVE:
                self._remember(cast(list[Row], rows))
        growth.pop(LIVE, None)
        if growth:
            await connection.execute(_queries["count"], list(growth), list(growth.values()))

    def _remember(self, rows: list[Row]) -> None:
        for row in rows:
            if not row.exception and len(row.args or "") + len(row.kwargs or "") < _LONGEST_REMEMBERED:
                self._remembered[row.task_id] = (LIVE, row)

    def _by_table(self, rows: list[AnyRow]) -> dict[tuple[str, int], list[AnyRow]]:
        """With the number of columns that those rows fill."""
        width = len(PLAIN_COLUMNS)
        succeeded, unsuccessful = self._open["succeeded"], self._open["unsuccessful"]
        tables = {"succeeded": succeeded} | dict.fromkeys(UNFINISHED, LIVE)
        # In order of time, the index on it fills its pages.
        rows.sort(key=itemgetter(0))
        grouped = defaultdict(list, {(succeeded, width): [row for row in rows if len(row) == width]})
        for row in rows:
            if len(row) > width:
                grouped[tables.get(row[_STATUS], unsuccessful), len(row)].append(row)
        return {key: some for key, some in grouped.items() if some}


async def _read(connection: Connection, table: str, task_ids: Sequence[str]) -> dict[str, Found]:
    rows = map(Row._make, await connection.fetch(on_table(_queries["read"], table), task_ids))
    return {row.task_id: (table, row) for row in rows}
