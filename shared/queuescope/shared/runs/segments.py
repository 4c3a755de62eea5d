"""Upkeep of the tables that hold runs: sealing full segments, and keeping `live_runs` small."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime

import asyncpg

from queuescope.shared.base.database import Connection, Database
from queuescope.shared.base.resources import load_queries
from queuescope.shared.base.settings import Settings
from queuescope.shared.runs.id_filters import Fingerprints, empty_filter
from queuescope.shared.runs.store import lock_runs, on_table

KINDS = ("succeeded", "unsuccessful")
FULL_RUNS = 1_000_000
# A segment with fewer runs is not worth a table of its own, and is pruned row by row.
FEW_RUNS = 100_000
# A run outlives its retention by at most this share of it.
_SPAN_SHARE = 1 / 15
_CONVERTED_SPAN_DAYS = 2
# An undo or a late event usually comes soon, and is cheapest while the run is in `live_runs`.
_MARKED_SECONDS = 3600
_FILED_AT_ONCE = 5_000
_PAGES_AT_ONCE = 1_000
_BLOATED_BYTES = 2 * 1024 * 1024
_MOST_COMPACTED_RUNS = 10_000

_queries = load_queries(__file__, "segments")


def retention_seconds(settings: Settings) -> dict[str, float]:
    """By the kind of segment. 0 keeps all."""
    days = settings.succeeded_run_retention_days
    return {
        "succeeded": (settings.run_retention_days if days is None else days) * 86_400,
        "unsuccessful": settings.run_retention_days * 86_400,
    }


async def open_segment(connection: Connection, kind: str, *, is_converted: bool = False) -> None:
    """Seals the one that was open. The caller holds the writers' lock."""
    await connection.execute(_queries["open"], kind, is_converted)


async def seal_full_segments(database: Database, retention: Mapping[str, float]) -> None:
    limits = (
        FULL_RUNS,
        FEW_RUNS,
        *(retention[kind] * _SPAN_SHARE for kind in KINDS),
        await _long_converted(database),
    )
    if await database.fetch(_queries["due"], *limits):
        async with database.transaction() as connection:
            await lock_runs(connection)
            for kind, is_converted in await connection.fetch(_queries["due"], *limits):
                await open_segment(connection, kind, is_converted=is_converted)
    for name, runs in await database.fetch(_queries["unsummarized"]):
        with suppress(asyncpg.UndefinedTableError):  # it was pruned meanwhile
            await _summarize(database, name, runs)


async def _long_converted(database: Database) -> list[str]:
    """A conversion fills a segment in minutes, so it is the age of its runs that counts."""
    return [
        name
        for (name,) in await database.fetch(_queries["converting"], FEW_RUNS)
        if (await database.fetchval(on_table(_queries["span_days"], name)) or 0) > _CONVERTED_SPAN_DAYS
    ]


async def _summarize(database: Database, name: str, runs: int) -> None:
    """Rows only ever leave a sealed segment, so it can be read piece by piece."""
    words, newest = empty_filter(runs), datetime.fromtimestamp(0, UTC)
    query = on_table(_queries["ids_after"], name)
    for page in range(0, await database.fetchval(_queries["pages"], name), _PAGES_AT_ONCE):
        task_ids, *times = (await database.fetch(query, (page, 0), (page + _PAGES_AT_ONCE, 0)))[0]
        Fingerprints(task_ids or ()).add_to(words)
        newest = max([newest, *filter(None, times)])
    await database.execute(_queries["summarize"], name, words.tobytes(), newest)


async def drop_segment(database: Database, name: str) -> int | None:
    """Returns how many runs went with it, or None if somebody is reading it and it must wait."""
    try:
        async with database.transaction() as connection:
            await lock_runs(connection)
            await connection.execute(_queries["wait_briefly"])
            dropped: int = await connection.fetchval(_queries["drop"], name)
    except asyncpg.LockNotAvailableError:
        return None
    return dropped


async def file_away_marked_runs(database: Database, marked_seconds: float = _MARKED_SECONDS) -> None:
    for kind in KINDS:
        filed = _FILED_AT_ONCE
        while filed == _FILED_AT_ONCE:
            async with database.transaction() as connection:
                await lock_runs(connection)
                query = on_table(
                    _queries["file_away"], await connection.fetchval(_queries["open_name"], kind)
                )
                filed = await connection.fetchval(query, kind, marked_seconds, _FILED_AT_ONCE)


async def compact_live_runs(database: Database) -> None:
    if await database.fetchval(_queries["live_is_bloated"], _BLOATED_BYTES, _MOST_COMPACTED_RUNS):
        with suppress(asyncpg.LockNotAvailableError):
            async with database.transaction() as connection:
                await lock_runs(connection)
                await connection.execute(_queries["wait_briefly"])
                await connection.execute(_queries["compact_live"])
