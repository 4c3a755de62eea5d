"""Marks the moments when workers started. Starts that follow each other closely make one mark."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from queuescope.sampler.jobs.watcher import Watcher
from queuescope.shared.base.database import Database
from queuescope.shared.base.resources import load_queries
from queuescope.shared.workers.reports import Worker

# The longest pause within one rolling restart, and the longest that one lasts.
_PAUSE = timedelta(minutes=5)
_LONGEST = timedelta(hours=3)
# Replies take their time, so the start that is worked out from each of them wavers.
_WAVER = timedelta(minutes=1)

_queries = load_queries(__file__, "restarts")


async def watch_restarts(database: Database, watcher: Watcher, silence_seconds: float) -> None:
    if seen := watcher.latest:
        has_listened = (seen.began_at - seen.polling_since).total_seconds() >= silence_seconds
        gone = [
            each
            for each in seen.workers
            if each.said_goodbye or (has_listened and seen.is_dead(each, silence_seconds))
        ]
        await mark_restarts(database, seen.workers, gone)


async def mark_restarts(database: Database, workers: Sequence[Worker], gone: Sequence[Worker]) -> None:
    """Goes by uptime, since a worker also says that it is online after merely reconnecting."""
    starts = sorted(filter(None, map(_start, workers)), key=lambda start: start[:2])
    async with database.transaction() as connection:
        await connection.execute(_queries["lock"])
        rows = await connection.fetch(_queries["known"], [name for _, name, _ in starts])
        known = {row["name"]: row for row in rows}
        for at, name, pid in starts:
            # In a container, every process of a worker has the same id.
            if name in known and pid == known[name]["pid"] and at < known[name]["started_at"] + _WAVER:
                continue
            stopped = [name] if name in known else []
            if not await connection.fetchval(_queries["join"], at, name, stopped, _PAUSE, _LONGEST):
                await connection.execute(_queries["open"], at, name, stopped)
            await connection.execute(_queries["note"], name, at, pid)
        # A new pod has a new name, so only the going of an old one tells a restart from a larger fleet.
        if ends := [(each.name, each.last_sign_at) for each in gone]:
            await connection.execute(_queries["add_stopped"], *zip(*ends, strict=True), _PAUSE)


def _start(worker: Worker) -> tuple[datetime, str, int | None] | None:
    if not (worker.replied_at and worker.report) or worker.report.uptime_seconds is None:
        return None
    return worker.replied_at - timedelta(seconds=worker.report.uptime_seconds), worker.name, worker.report.pid
