"""Brings the runs in line with what an operation did to their messages."""

import asyncio

from queuescope.api.features.operations.journal import Job
from queuescope.api.features.operations.kinds import KINDS
from queuescope.shared.base.resources import load_queries
from queuescope.shared.runs.writes import mark_chunk

_PARALLEL_CHUNKS = 2
_queries = load_queries(__file__, "marking")


async def mark_runs(job: Job) -> None:
    # A stalled former owner may still hold a chunk, which `claim_chunk` then skips.
    while True:
        async with asyncio.TaskGroup() as group:
            for _ in range(min(job.chunks, _PARALLEL_CHUNKS)):
                group.create_task(_mark_chunks(job))
        if not await job.context.database.fetchval(_queries["any_unmarked"], job.id):
            return
        await asyncio.sleep(0.2)


async def mark_runs_meanwhile(job: Job) -> None:
    """Gives a long operation a head start. `mark_runs` does whatever this leaves."""
    while True:
        await asyncio.sleep(0.3)
        await _mark_chunks(job)


async def _mark_chunks(job: Job) -> None:
    change = KINDS[job.kind].run_change
    while True:
        async with job.context.database.transaction() as connection:
            number = await connection.fetchval(_queries["claim_chunk"], job.id)
            if number is None:
                return
            changed = await mark_chunk(connection, job.id, number, change, queue=job.queue, target=job.target)
            await connection.execute(_queries["count"], job.id, changed)
