"""Every change to the `runs` table. They stand together because they must lock rows in the same order."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Literal, Protocol, TypeVar

from queuescope.shared.base.database import Connection, Database
from queuescope.shared.base.resources import load_queries

# In the order of the merged_run type.
COLUMNS = (
    "task_id", "first_seen_at", "last_event_at", "search_text", "task_name", "queue", "queue_named_at",
    "status", "marked_at", "worker", "retries", "eta", "sent_at", "received_at", "started_at", "finished_at",
    "runtime_seconds", "wait_seconds", "buffer_wait_seconds", "root_id", "parent_id", "args", "kwargs",
    "result", "exception", "traceback", "history",
)  # fmt: skip
# A value for each of COLUMNS.
Row = tuple[Any, ...]
# What an operation did to the messages of a chunk.
Change = Literal["remove", "undo", "move", "cancel"]

_queries = load_queries(__file__, "writes")


class RowVersion(Protocol):
    """PostgreSQL's `ctid` and `xmin` of a row that was read."""

    @property
    def place(self) -> tuple[int, int]: ...

    @property
    def version(self) -> int: ...


class SeenRun(Protocol):
    """A run as it was read. One that has had an event since is left alone."""

    @property
    def task_id(self) -> str: ...

    @property
    def last_event_at(self) -> datetime: ...


Seen = TypeVar("Seen", bound=SeenRun)


async def copy_runs(connection: Connection, rows: Sequence[Row]) -> None:
    """Much cheaper than `insert_runs`, but fails whole if one of the runs exists."""
    await connection.copy_records_to_table("runs", records=rows, columns=COLUMNS)


async def insert_runs(connection: Connection, rows: Sequence[Row]) -> list[str]:
    """Returns the ids of the runs that did not exist yet."""
    inserted: list[str] = await connection.fetchval(_queries["insert_runs"], rows)
    return inserted


async def update_runs(connection: Connection, read: Sequence[RowVersion], rows: Sequence[Row]) -> list[str]:
    """Returns the ids of the runs that had not changed since they were read."""
    places, versions = [each.place for each in read], [each.version for each in read]
    updated: list[str] = await connection.fetchval(_queries["update_runs"], places, versions, rows)
    return updated


async def mark_chunk(
    connection: Connection,
    operation_id: object,
    number: int,
    change: Change,
    *,
    queue: str,
    target: str | None,
) -> int:
    """Applies a chunk of an operation on `queue`, and returns how many runs changed. Only a move has a target."""
    arguments = (target, change, queue) if change == "move" else (queue, change)
    query = _queries["mark_chunk"] + _queries[f"on_{change}"]
    status = await connection.execute(query, operation_id, number, *arguments)
    return int(status.rpartition(" ")[2])


async def mark_queued(connection: Connection, queues: Mapping[Seen, str], restored_at: datetime) -> None:
    """`queues` says where each run's message was restored to."""
    ids, event_times = [run.task_id for run in queues], [run.last_event_at for run in queues]
    await connection.execute(_queries["mark_queued"], ids, list(queues.values()), event_times, restored_at)


async def request_cancels(database: Database, task_ids: Sequence[str]) -> None:
    """Stamps the runs and stores the cancels, in one statement."""
    await database.execute(_queries["request_cancels"], task_ids)


async def mark_lost(database: Database, runs: Sequence[SeenRun]) -> int:
    ids, event_times = [run.task_id for run in runs], [run.last_event_at for run in runs]
    return await database.execute(_queries["mark_lost"], ids, event_times)


async def delete_expired(database: Database, older_than_seconds: float, most_rows: int) -> int:
    return await database.execute(_queries["delete_expired"], older_than_seconds, most_rows)
