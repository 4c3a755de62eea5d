"""Stores batches. Writing one twice, or from two replicas at once, changes nothing."""

import asyncio
import time
from typing import Self

import asyncpg
import msgpack
import structlog

from queuescope.ingest.batch import Batch, News
from queuescope.ingest.merge import Merged, Stored, merge
from queuescope.ingest.stamps import use_stamps
from queuescope.shared.base.database import Connection, Database
from queuescope.shared.base.masking import describe_error
from queuescope.shared.base.resources import load_queries
from queuescope.shared.base.service import Trouble
from queuescope.shared.runs.writes import copy_runs, insert_runs, update_runs

_runs = load_queries(__file__, "runs")
_progress = load_queries(__file__, "progress")
# COPY is much cheaper than INSERT, but fails whole when another replica gets there first.
_COPY_PAUSE_SECONDS = 300
_log = structlog.get_logger()


class Writer:
    def __init__(self, database: Database) -> None:
        self._database = database.second_pool(2, use_stamps)
        self.trouble = Trouble("write")
        self.events_written = 0
        self._copy_from = 0.0

    async def __aenter__(self) -> Self:
        await self._database.__aenter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._database.__aexit__()

    async def write(self, batch: Batch) -> None:
        """Returns once the batch is stored, however long the database is away."""
        while True:
            try:
                await self.write_once(batch)
            except Exception as error:
                self.trouble.report(error)
                await asyncio.sleep(0.5)
            else:
                self.trouble.clear()
                return

    async def write_once(self, batch: Batch) -> None:
        refused = await self._write_runs(batch.runs)
        if batch.workers:
            rows = [(name, *signs) for name, signs in sorted(batch.workers.items())]
            await self._database.execute(_progress["note_workers"], *zip(*rows, strict=True))
        if batch.covers or batch.malformed or refused:
            since, until = [start for start, _ in batch.covers], [end for _, end in batch.covers]
            await self._database.execute(_progress["cover"], batch.malformed + refused, since, until)
        self.events_written += batch.events

    async def _write_runs(self, runs: dict[str, News]) -> int:
        """Returns how many runs PostgreSQL refused. Halving finds them, so their neighbours are stored."""
        try:
            while runs:
                try:
                    runs = await self._merge_round(runs)
                except asyncpg.UniqueViolationError:
                    self._copy_from = time.monotonic() + _COPY_PAUSE_SECONDS
        except (asyncpg.DataError, asyncpg.ProgramLimitExceededError) as error:
            if len(runs) == 1:
                _log.warning("run_refused", task_id=next(iter(runs)), error=describe_error(error))
                return 1
            items = list(runs.items())
            return await self._write_runs(dict(items[::2])) + await self._write_runs(dict(items[1::2]))
        return 0

    async def _merge_round(self, runs: dict[str, News]) -> dict[str, News]:
        """Returns the runs that somebody else wrote first."""
        task_ids = sorted(runs)
        async with self._database.transaction() as connection:
            await connection.execute(_runs["prepare"])
            stored = {row[0]: Stored(*row) for row in await connection.fetch(_runs["read_runs"], task_ids)}
            new: dict[str, Merged] = {}
            changed: dict[str, Merged] = {}
            for task_id in task_ids:
                before = stored.get(task_id)
                if merged := merge(task_id, runs[task_id], before):
                    (changed if before else new)[task_id] = merged
            outrun = await self._insert(connection, new) if new else set()
            if changed:
                read = [stored[task_id] for task_id in changed]
                rows = [row for row, _ in changed.values()]
                updated = await update_runs(connection, read, rows)
                if len(updated) < len(changed):
                    outrun |= changed.keys() - updated
            written = (new | changed).items()
            if tallies := [
                each for task_id, (_, change) in written if task_id not in outrun for each in change
            ]:
                await connection.execute(_runs["add_tallies"], msgpack.packb(tallies))
        return {task_id: runs[task_id] for task_id in outrun}

    async def _insert(self, connection: Connection, new: dict[str, Merged]) -> set[str]:
        rows = [row for row, _ in new.values()]
        if time.monotonic() >= self._copy_from:
            await copy_runs(connection, rows)
            return set()
        return set(new.keys() - await insert_runs(connection, rows))
