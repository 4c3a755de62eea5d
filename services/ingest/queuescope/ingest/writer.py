"""Stores batches. Writing one twice, or from two replicas at once, changes nothing."""

import asyncio
from typing import Any, Self

import asyncpg
import structlog

from queuescope.ingest.batch import Batch, News
from queuescope.ingest.merge import merge
from queuescope.ingest.shortcut import merge_simple
from queuescope.shared.base.database import Database
from queuescope.shared.base.masking import describe_error
from queuescope.shared.base.resources import load_queries
from queuescope.shared.base.service import Trouble
from queuescope.shared.runs.failure_groups import Recount, count_failures
from queuescope.shared.runs.stamps import use_stamps
from queuescope.shared.runs.store import RunStore
from queuescope.shared.runs.tallying import add_tallies

# Other writers wait while these are merged.
_RUNS_PER_TURN = 5_000

_progress = load_queries(__file__, "progress")
_log = structlog.get_logger()


class Writer:
    def __init__(self, database: Database) -> None:
        self._database = database.second_pool(2, use_stamps)
        self.trouble = Trouble("write")
        self.events_written = 0
        self._store = RunStore()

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
        task_ids, refused = list(batch.runs), 0
        for start in range(0, len(task_ids), _RUNS_PER_TURN):
            refused += await self._write_runs(task_ids[start : start + _RUNS_PER_TURN], batch.runs)
        if batch.groups:
            members = [(task_id, *ids) for task_id, ids in sorted(batch.groups.items())]
            await self._database.execute(_progress["note_groups"], *zip(*members, strict=True))
        if batch.workers:
            rows = [(name, *signs) for name, signs in sorted(batch.workers.items())]
            await self._database.execute(_progress["note_workers"], *zip(*rows, strict=True))
        if batch.covers or batch.malformed or refused:
            since, until = [start for start, _ in batch.covers], [end for _, end in batch.covers]
            await self._database.execute(_progress["cover"], batch.malformed + refused, since, until)
        self.events_written += batch.events

    async def _write_runs(self, task_ids: list[str], runs: dict[str, News]) -> int:
        """Returns how many runs PostgreSQL refused. Halving finds them, so their neighbours are stored."""
        try:
            await self._merge(task_ids, runs)
        except (asyncpg.DataError, asyncpg.ProgramLimitExceededError) as error:
            if len(task_ids) == 1:
                _log.warning("run_refused", task_id=task_ids[0], error=describe_error(error))
                return 1
            return await self._write_runs(task_ids[::2], runs) + await self._write_runs(task_ids[1::2], runs)
        return 0

    async def _merge(self, task_ids: list[str], runs: dict[str, News]) -> None:
        store = self._store
        async with self._database.connection() as connection:
            await store.load_filters(connection)
            async with connection.transaction():
                await store.begin(connection)
                stored = await store.find(connection, task_ids)
                new: list[tuple[Any, ...]] = []
                changed = []
                tallies: list[tuple[Any, ...]] = []
                failures: list[Recount] = []
                for task_id in task_ids:
                    news, found = runs[task_id], stored.get(task_id)
                    before = found[1] if found else None
                    row = merge_simple(task_id, news, before, tallies) or merge(
                        task_id, news, before, tallies, failures
                    )
                    if row and found:
                        changed.append((found, row))
                    elif row:
                        new.append(row)
                await store.write(connection, new, changed)
                await add_tallies(connection, tallies)
                await count_failures(connection, failures)
