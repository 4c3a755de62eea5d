"""Stores batches. Writing one twice, or from two replicas at once, changes nothing."""

import asyncio
from typing import Any

import asyncpg
import msgpack
import structlog

from queuescope.ingest.batch import Batch, News
from queuescope.ingest.merge import Stored, merge
from queuescope.shared.database import Database
from queuescope.shared.masking import describe_error
from queuescope.shared.resources import load_queries
from queuescope.shared.service import Trouble

_runs = load_queries(__file__, "runs")
_progress = load_queries(__file__, "progress")
_INSERT = _runs["batch"] + _runs["insert_runs"]
_UPDATE = _runs["batch"] + _runs["update_runs"]
_log = structlog.get_logger()


class Writer:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.trouble = Trouble("write")
        self.events_written = 0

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
            since, until = [span[0] for span in batch.covers], [span[1] for span in batch.covers]
            await self._database.execute(_progress["cover"], batch.malformed + refused, since, until)
        self.events_written += batch.events

    async def _write_runs(self, runs: dict[str, News]) -> int:
        """Returns how many runs PostgreSQL refused. Halving finds them, so their neighbours are stored."""
        try:
            while runs:
                runs = await self._merge_round(runs)
        except (asyncpg.DataError, asyncpg.ProgramLimitExceededError) as error:
            if len(runs) == 1:
                _log.warning("run_refused", task_id=next(iter(runs)), error=describe_error(error))
                return 1
            items = list(runs.items())
            return await self._write_runs(dict(items[::2])) + await self._write_runs(dict(items[1::2]))
        return 0

    async def _merge_round(self, runs: dict[str, News]) -> dict[str, News]:
        """Returns the runs that another replica inserted first."""
        task_ids = sorted(runs)
        async with self._database.transaction() as connection:
            await connection.execute(_runs["prepare"])
            locked = {row[0]: Stored(*row) for row in await connection.fetch(_runs["lock_runs"], task_ids)}
            tallies: list[Any] = []
            new_ids = [task_id for task_id in task_ids if task_id not in locked] if locked else task_ids
            outrun: set[str] = set()
            if new_ids:
                rows = [merge(task_id, runs[task_id], None, tallies) for task_id in new_ids]
                inserted = await connection.fetchval(_INSERT, *zip(*rows, strict=True))
                if len(inserted) < len(new_ids):
                    outrun = set(new_ids).difference(inserted)
                    tallies = [
                        t for task_id, t in zip(new_ids, tallies, strict=True) if task_id not in outrun
                    ]
            merged = (merge(task_id, runs[task_id], stored, tallies) for task_id, stored in locked.items())
            if changed := [row for row in merged if row]:
                await connection.execute(_UPDATE, *zip(*changed, strict=True))
            if tallies:
                await connection.execute(_runs["add_tallies"], msgpack.packb(tallies))
        return {task_id: runs[task_id] for task_id in outrun}
