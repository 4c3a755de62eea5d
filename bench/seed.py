"""A week of history, made faster than it could be sent. Rollups come from the sampler's own code."""

import tempfile
from datetime import timedelta

import asyncpg
import msgpack

from bench.stream import QUEUES, TASK_NAMES, WORKERS
from queuescope.sampler.jobs.rollups import absorb_tallies, merge_old_rollups
from queuescope.shared.base.clock import now
from queuescope.shared.base.database import Database
from queuescope.shared.base.resources import load_queries
from queuescope.shared.protocol.events import FAILED, RECEIVED, SENT, STARTED, SUCCEEDED

_queries = load_queries(__file__, "seed")
_BEGUN = (SENT, RECEIVED, STARTED)


async def seed_history(database_url, runs):
    connection = await asyncpg.connect(database_url)
    await connection.execute("SET maintenance_work_mem = '1GB'")
    indexes = await connection.fetch(_queries["indexes"])
    for name, _ in indexes:
        await connection.execute(f"DROP INDEX {name}")
    await connection.execute("ALTER TABLE runs DROP CONSTRAINT runs_pkey")
    end = now()
    history = msgpack.packb([(end.timestamp(), kind, 0, WORKERS[0], 0.0) for kind in (*_BEGUN, SUCCEEDED)])
    await connection.execute(_queries["runs"], runs, end, TASK_NAMES, QUEUES, WORKERS, history)
    await connection.execute("ALTER TABLE runs ADD PRIMARY KEY (task_id)")
    for _, definition in indexes:
        await connection.execute(definition)
    await connection.execute(_queries["samples"], QUEUES)
    await connection.execute("VACUUM ANALYZE runs")

    async with Database(database_url) as database:
        for hours_ago in range(7 * 24, -2, -1):
            hour = end.replace(minute=0, second=0, microsecond=0) - timedelta(hours=hours_ago)
            kinds = bytes((*_BEGUN, SUCCEEDED)), bytes((*_BEGUN, FAILED))
            if rows := await database.fetch(_queries["tallies"], hour, *kinds):
                body = msgpack.packb(list(map(tuple, rows)))
                await database.execute("INSERT INTO tallies (body) VALUES ($1)", body)
                await absorb_tallies(database)
        await merge_old_rollups(database)
    await connection.execute("VACUUM ANALYZE")
    await connection.execute("CHECKPOINT")
    await connection.close()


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
