"""Deletes runs that have outlived their retention. Large segments go whole, which frees their disk at once."""

from collections.abc import Mapping

from asyncpg import Record

from queuescope.shared.base.database import Database
from queuescope.shared.base.resources import load_queries
from queuescope.shared.runs import segments
from queuescope.shared.runs.store import LIVE, lock_runs, on_table

_BATCH_ROWS = 5_000

_queries = load_queries(__file__, "pruning")


async def prune_runs(database: Database, retention: Mapping[str, float]) -> int:
    """Returns how many runs it deleted."""
    await segments.seal_full_segments(database, retention)
    deleted = 0
    for kind, seconds in retention.items():
        if seconds:
            deleted += await _delete_rows(database, LIVE, kind, seconds)
    for segment in await database.fetch(_queries["segments"]):
        if seconds := retention[segment["kind"]]:
            deleted += await _prune_segment(database, segment, seconds)
    return deleted


async def _prune_segment(database: Database, segment: Record, seconds: float) -> int:
    name, kind, is_converted, runs, is_open, age_seconds = segment
    is_over = await _seal_if_expired(database, segment, seconds) if is_open else (age_seconds or 0) > seconds
    if is_over or not (is_open or runs):
        return await segments.drop_segment(database, name) or 0
    if runs < segments.FEW_RUNS or (is_open and not is_converted):
        return await _delete_rows(database, name, kind, seconds)
    return 0


async def _seal_if_expired(database: Database, segment: Record, seconds: float) -> bool:
    name = segment["name"]
    query = on_table(_queries["is_all_expired"], name)
    async with database.transaction() as connection:
        await lock_runs(connection)
        if not await connection.fetchval(_queries["is_open"], name) or not await connection.fetchval(
            query, seconds
        ):
            return False
        await segments.open_segment(connection, segment["kind"], is_converted=segment["is_converted"])
    return True


async def _delete_rows(database: Database, table: str, kind: str, seconds: float) -> int:
    query = on_table(_queries["delete_rows"], table)
    total, deleted = 0, _BATCH_ROWS
    while deleted == _BATCH_ROWS:
        async with database.transaction() as connection:
            await lock_runs(connection)
            deleted = await connection.fetchval(query, seconds, _BATCH_ROWS, table, kind == "succeeded")
        total += deleted
    return total
