"""Deletes what has outlived its retention, in batches that hold no lock for long."""

from collections.abc import Awaitable, Callable
from functools import partial

from pydantic import BaseModel

from queuescope.sampler.jobs.trends import prune_trends
from queuescope.shared.base.database import Database
from queuescope.shared.base.resources import load_queries
from queuescope.shared.base.settings import Settings
from queuescope.shared.runs.failure_groups import prune_failures
from queuescope.shared.runs.pruning import prune_runs
from queuescope.shared.runs.segments import file_away_marked_runs, retention_seconds

_BATCH_ROWS = 5_000
# A row of the trash holds up to a few megabytes.
_TRASH_BATCH_ROWS = 50
# Prometheus reads a series that comes back as a counter that was reset. A weekly task's must last.
_IDLE_COUNTER_DAYS = 8
_MOST_COUNTERS = 2_000
_DAY_SECONDS = 86_400

_queries = load_queries(__file__, "retention")


class Pruned(BaseModel):
    samples_deleted: int
    runs_deleted: int


async def prune(settings: Settings, database: Database) -> Pruned:
    async def delete(name: str, older_than_days: float, batch_rows: int = _BATCH_ROWS) -> int:
        return await _in_batches(partial(database.execute, _queries[name]), older_than_days, batch_rows)

    sample_days, run_days = settings.queue_sample_retention_days, settings.run_retention_days
    pruned = Pruned(
        samples_deleted=await delete("queue_samples", sample_days),
        runs_deleted=await prune_runs(database, retention_seconds(settings)),
    )
    await file_away_marked_runs(database)
    await delete("kept_messages", 1 / 24)
    await delete("run_states", 1 / 24)
    await delete(
        "run_groups", min(filter(None, retention_seconds(settings).values()), default=0) / _DAY_SECONDS
    )
    await delete("broker_samples", sample_days)
    await prune_failures(database, run_days * _DAY_SECONDS)
    await delete("rollups", run_days)
    await prune_trends(database, run_days * _DAY_SECONDS)
    await delete("marks", run_days)
    await delete("counters", min(run_days or _IDLE_COUNTER_DAYS, _IDLE_COUNTER_DAYS))
    await _in_batches(
        partial(database.execute, _queries["surplus_counters"], _MOST_COUNTERS), 1 / 24, _BATCH_ROWS
    )
    await delete("alert_incidents", run_days)
    await delete("trash", settings.trash_retention_hours / 24, _TRASH_BATCH_ROWS)
    await delete("operations", run_days)
    await delete("cancels", run_days)
    await delete("gap_notes", run_days)
    await delete("queue_sightings", run_days or 30)
    await delete("workers", 7)
    await delete("worker_starts", 7)
    await delete("ingest_replicas", 1)
    if run_days:
        await database.execute(_queries["coverage"], run_days * _DAY_SECONDS)
    return pruned


async def _in_batches(
    delete: Callable[[float, int], Awaitable[int]], older_than_days: float, batch_rows: int
) -> int:
    """0 days keeps all."""
    total = 0
    while older_than_days:
        deleted = await delete(older_than_days * _DAY_SECONDS, batch_rows)
        total += deleted
        if deleted < batch_rows:
            break
    return total
