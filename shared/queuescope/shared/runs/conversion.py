"""Moves the runs of schema 5 into segments, while the services work.

Each piece leaves the old table and enters the new ones in one transaction, so the work can be killed at any
point, and taken up by anyone.
"""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from queuescope.shared.base.database import Connection, Database
from queuescope.shared.base.resources import load_queries
from queuescope.shared.runs.attempts import attempts_of
from queuescope.shared.runs.failure_groups import count_failures, failures_in
from queuescope.shared.runs.number_keys import number_keys
from queuescope.shared.runs.progress import follow
from queuescope.shared.runs.rows import Row, history_of, make_row, texts_of
from queuescope.shared.runs.segments import KINDS, drop_segment, seal_full_segments
from queuescope.shared.runs.stamps import Stamp, to_microsecond, use_stamps
from queuescope.shared.runs.store import RunStore, lock_runs, on_table

PIECE_RUNS = 2_000
_TABLE = "unconverted_runs"
_BEFORE_ALL = -(2**63)
_OLD_REASONS = {
    "unknown": "An earlier version called it lost, without proof. It may have run.",
    "revoked": "removed from its queue",
}

_queries = load_queries(__file__, "conversion")


class Converted(NamedTuple):
    runs: int
    # PostgreSQL's estimate of how many there are in all.
    of_about: int


async def conversion_progress(database: Database) -> Converted | None:
    """None when nothing is left to convert."""
    row = await database.fetchrow(_queries["progress"])
    return Converted(*row) if row else None


async def convert_runs(database: Database, report: Callable[[Converted], None]) -> None:
    if not await conversion_progress(database):
        return
    store = RunStore(is_converting=True)
    async with database.second_pool(1, use_stamps) as stamped:
        async with stamped.transaction() as connection:
            await lock_runs(connection)
            await connection.execute(_queries["open_segments"])
        # The index still lists the rows that have left, so each piece starts where the last one ended.
        since: Stamp | None = _BEFORE_ALL
        while since is not None:
            async with stamped.transaction() as connection:
                since = await _convert_piece(connection, store, since)
            await seal_full_segments(database, dict.fromkeys(KINDS, 0))
            if progress := await conversion_progress(database):
                report(progress)
    while await drop_segment(database, _TABLE) is None:
        await asyncio.sleep(1)


async def _convert_piece(connection: Connection, store: RunStore, since: Stamp) -> Stamp | None:
    await store.begin(connection)
    if not await connection.fetchval(_queries["is_pending"]):
        return None
    rows = list(map(Row._make, await connection.fetch(on_table(_queries["take"], _TABLE), since, PIECE_RUNS)))
    if not rows:
        await connection.execute(_queries["seal"])
        return None
    rows_now = list(map(converted, rows))
    await store.write(connection, rows_now, ())
    await count_failures(connection, failures_in(rows_now))
    await connection.execute(_queries["count"], len(rows))
    return max(row.first_seen_at for row in rows)


def converted(old: Row) -> Row:
    if old.status == "lost" and not old.reason:
        old = old._replace(status="unknown")
    if old.marked_at and not old.reason:
        old = old._replace(reason=_OLD_REASONS.get(old.status))
    history = history_of(old)
    if not history.steps:
        return old._replace(numbers=number_keys(old.task_name or ""), root_id="")
    attempts = attempts_of(history.steps)
    texts = texts_of(old)
    texts = texts._replace(queue_named_at=to_microsecond(texts.queue_named_at))
    return make_row(old.task_id, history, attempts, follow(attempts), texts, old)
