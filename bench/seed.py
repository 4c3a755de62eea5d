"""A week of history, made faster than it could be sent. Rollups come from the sampler's own code."""

import asyncio
import tempfile
from datetime import timedelta
from unittest.mock import patch

import asyncpg
import msgpack
from structlog.testing import capture_logs

from bench.stream import QUEUES, TASK_NAMES, WORKERS
from bench.systems import query
from queuescope.sampler.jobs.rollups import absorb_tallies, merge_old_rollups
from queuescope.shared.base import migrate
from queuescope.shared.base.clock import now
from queuescope.shared.base.database import Database
from queuescope.shared.base.resources import load_queries
from queuescope.shared.protocol.events import FAILED, RECEIVED, SENT, STARTED, SUCCEEDED
from queuescope.shared.runs.failure_groups import BUCKETS, prune_failures
from queuescope.shared.runs.segments import FEW_RUNS, FULL_RUNS, KINDS, seal_full_segments

_queries = load_queries(__file__, "seed")
_BEGUN = (SENT, RECEIVED, STARTED)
_FAILING_EVERY = 50
_TALLIED_RUNS = 2_000_000


def history_bytes(database_url):
    return query(database_url, _queries["bytes"])


def _segment_ends(runs, share):
    """Where the sampler would have sealed a kind that has this share of the runs. The last stays open."""
    ends = [0]
    while ends[-1] < runs:
        by_size, by_age = max(FULL_RUNS / share, ends[-1] / 15), max(FEW_RUNS / share, runs * 2 / 7)
        ends.append(min(ends[-1] + round(min(by_size, by_age)) + 1, runs))
    return ends


async def _fill(database_url, table, statement, *arguments):
    """Indexes are built afterwards, which is quicker and makes them smaller than in use."""
    connection = await asyncpg.connect(database_url)
    await connection.execute("SET maintenance_work_mem = '1GB'; SET jit = off")
    indexes = await connection.fetch(_queries["indexes"], table)
    for name, _ in indexes:
        await connection.execute(f"DROP INDEX {name}")
    await connection.execute(f"ALTER TABLE {table} DROP CONSTRAINT {table}_pkey")
    status = await connection.execute(_queries["drawn"] + statement.replace("{table}", table), *arguments)
    await connection.execute(f"ALTER TABLE {table} ADD PRIMARY KEY (task_id)")
    for _, definition in indexes:
        await connection.execute(definition)
    await connection.execute(f"VACUUM ANALYZE {table}")
    await connection.close()
    return int(status.split()[-1])


async def seed_history(database_url, runs, with_figures=True):
    end, two_at_once = now(), asyncio.Semaphore(2)
    async with Database(database_url) as database:

        async def fill(kind, table, first, last):
            drawn = (first, last, runs, end, TASK_NAMES, QUEUES, WORKERS, [kind != "succeeded"])
            async with two_at_once:
                added = await _fill(database_url, table, _queries[kind], *drawn)
            await database.execute("UPDATE run_segments SET runs = $2 WHERE name = $1", table, added)

        filling = []
        for kind, share in zip(KINDS, (1 - 1 / _FAILING_EVERY, 1 / _FAILING_EVERY), strict=True):
            ends = _segment_ends(runs, share)
            table = await database.fetchval("SELECT name FROM run_segments WHERE kind = $1", kind)
            for index in range(1, len(ends)):
                if index > 1:
                    table = await database.fetchval("SELECT open_run_segment($1, false)", kind)
                filling.append(fill(kind, table, ends[index - 1] + 1, ends[index]))
        await asyncio.gather(*filling)
        await seal_full_segments(database, dict.fromkeys(KINDS, 0))
        if with_figures:
            await _seed_figures(database, end, max(runs // _TALLIED_RUNS, 1))
        await database.execute("CHECKPOINT")


async def _seed_figures(database, end, weight):
    await database.execute(_queries["samples"], QUEUES)
    await database.execute(_queries["failures"], list(BUCKETS))
    await prune_failures(database, 0)
    await database.execute("VACUUM ANALYZE failure_groups, failure_counts")
    kinds = bytes((*_BEGUN, SUCCEEDED)), bytes((*_BEGUN, FAILED))
    for hours_ago in range(7 * 24, -2, -1):
        hour = end.replace(minute=0, second=0, microsecond=0) - timedelta(hours=hours_ago)
        if rows := await database.fetch(_queries["tallies"], hour, *kinds, weight if hours_ago > 4 else 1):
            await database.execute(
                "INSERT INTO tallies (body) VALUES ($1)", msgpack.packb(list(map(tuple, rows)))
            )
            await absorb_tallies(database)
    await merge_old_rollups(database)
    await database.execute("VACUUM ANALYZE rollups, counters, queue_samples, broker_samples, tallies")


async def seed_schema_5(database_url, runs):
    async with Database(database_url) as database:
        with patch.object(migrate, "MIGRATIONS", migrate.MIGRATIONS[:5]), capture_logs():
            await migrate.migrate(database)
    drawn = (1, runs, runs, now(), TASK_NAMES, QUEUES, WORKERS, [False, True])
    await _fill(database_url, "runs", _queries["of_schema_5"], *drawn)


async def copy_to_peer(database_url, peer_database_url):
    """The same runs, in celery-manager's table."""
    ours, theirs = await asyncpg.connect(database_url), await asyncpg.connect(peer_database_url)
    query = _queries["for_peer"].strip().removesuffix(";")
    columns = [column.name for column in (await ours.prepare(query)).get_attributes()]
    with tempfile.NamedTemporaryFile() as rows:
        await ours.copy_from_query(query, output=rows.name)
        await theirs.copy_to_table("task_runs", source=rows.name, columns=columns)
    await theirs.execute("VACUUM ANALYZE")
    await theirs.execute("CHECKPOINT")
    await ours.close()
    await theirs.close()
