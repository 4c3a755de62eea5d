"""What Queuescope itself notes on runs: an operation's effect, a restore, a cancel or a verdict."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Literal, Protocol, TypeVar

from queuescope.shared.base.database import Connection, Database
from queuescope.shared.base.resources import load_queries
from queuescope.shared.runs.store import LIVE, lock_runs, on_table, use_indexes

# What an operation did to the messages of a chunk.
RunChange = Literal["remove", "undo", "move", "cancel"]

_queries = load_queries(__file__, "writes")


class SeenRun(Protocol):
    """A run as it was read. One that has had an event since is left alone."""

    @property
    def task_id(self) -> str: ...

    @property
    def last_event_at(self) -> datetime: ...


Seen = TypeVar("Seen", bound=SeenRun)


async def _prepare_marks(connection: Connection, task_ids: Sequence[str]) -> None:
    """Takes the writers' lock, and brings into `live_runs` those of the runs that are stored elsewhere."""
    await use_indexes(connection)
    await lock_runs(connection)
    if elsewhere := set(task_ids).difference(await connection.fetchval(_queries["live_among"], task_ids)):
        await connection.execute(on_table(_queries["reopen"], LIVE), sorted(elsewhere))


def _count(status: str) -> int:
    return int(status.rpartition(" ")[2])


async def mark_chunk(
    connection: Connection,
    operation_id: object,
    number: int,
    change: RunChange,
    *,
    queue: str,
    target: str | None,
) -> int:
    """Applies a chunk of an operation on `queue`, and returns how many runs changed. Only a move has a target."""
    await _prepare_marks(
        connection, await connection.fetchval(_queries["ids_of_chunk"], operation_id, number)
    )
    arguments = (target, change, queue) if change == "move" else (queue, change)
    query = _queries["mark_chunk"] + _queries[f"on_{change}"]
    return _count(await connection.execute(query, operation_id, number, *arguments))


async def mark_queued(connection: Connection, queues: Mapping[Seen, str], restored_at: datetime) -> None:
    """`queues` says where each run's message was restored to."""
    ids, event_times = [run.task_id for run in queues], [run.last_event_at for run in queues]
    await _prepare_marks(connection, ids)
    await connection.execute(_queries["mark_queued"], ids, list(queues.values()), event_times, restored_at)


async def request_cancels(database: Database, task_ids: Sequence[str]) -> None:
    """Stamps the runs and stores the cancels, in one statement."""
    async with database.transaction() as connection:
        await _prepare_marks(connection, task_ids)
        await connection.execute(_queries["request_cancels"], task_ids)


async def mark_ended(
    database: Database, status: Literal["lost", "unknown"], reasons: Mapping[Seen, str]
) -> int:
    """Gives unfinished runs a verdict, each with its reason, and returns how many took it."""
    ids, event_times = [run.task_id for run in reasons], [run.last_event_at for run in reasons]
    async with database.transaction() as connection:
        await _prepare_marks(connection, ids)
        return _count(
            await connection.execute(_queries["mark_ended"], status, ids, event_times, list(reasons.values()))
        )
