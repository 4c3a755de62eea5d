"""Sends the stored cancels to each new worker process, since a worker keeps its revokes only in memory.

A process that has reconnected gets only those that it may have missed.
"""

from collections import defaultdict
from datetime import datetime, timedelta

from pydantic import BaseModel

from queuescope.sampler.jobs.watcher import Watcher
from queuescope.shared.base.database import Database
from queuescope.shared.base.resources import load_queries
from queuescope.shared.base.snapshots import Snapshot
from queuescope.shared.brokers.base import Broker
from queuescope.shared.held.observation import Observation
from queuescope.shared.workers.revokes import REMEMBERED_REVOKES, send_revokes

# A worker forgets a revoke after three hours, which a distant ETA outlasts.
_REFRESH = timedelta(hours=2)

_queries = load_queries(__file__, "cancels")


class StoredCancels:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def exist(self) -> bool:
        return bool(await self._database.fetchval(_queries["any"]))

    async def task_ids(self, since: datetime | None = None) -> list[str]:
        return list(await self._database.fetchval(_queries["pending"], REMEMBERED_REVOKES, since))


class _Told(BaseModel):
    pid: int | None
    uptime_seconds: int
    online_at: datetime | None
    told_at: datetime
    # When it last answered, and so was hearing broadcasts.
    answered_at: datetime


class _ToldWorkers(Snapshot):
    """Stored, so that a sampler that takes over does not tell every worker again."""

    stored_as = "told_workers"
    workers: dict[str, _Told] = {}


class CancelResender:
    def __init__(self, database: Database, broker: Broker, watcher: Watcher) -> None:
        self._database = database
        self._broker = broker
        self._watcher = watcher
        self._last_seen: Observation | None = None

    async def resend(self) -> None:
        seen = self._watcher.latest
        if seen is None or seen is self._last_seen:
            return
        stored = await _ToldWorkers.load(self._database) or _ToldWorkers()
        workers = {worker.name: worker for worker in seen.workers}
        told = {name: each for name, each in stored.workers.items() if name in workers}
        # By the time from which they lack the cancels; None for all.
        due: dict[datetime | None, list[str]] = defaultdict(list)
        for name, report in seen.poll.reports.items():
            if report.pid is None or name not in workers:
                continue
            last, online_at, uptime = told.get(name), workers[name].online_at, report.uptime_seconds or 0
            told_at = seen.began_at
            if (
                not last
                or last.pid != report.pid
                or last.uptime_seconds > uptime
                or told_at - last.told_at > _REFRESH
            ):
                due[None].append(name)
            else:
                told_at = last.told_at
                # Without heartbeats, a missed poll is the only sign of a lost connection.
                was_away = last.answered_at < (stored.taken_at if online_at is None else seen.polling_since)
                if was_away or last.online_at not in (None, online_at):
                    due[last.answered_at].append(name)
            told[name] = _Told(
                pid=report.pid,
                uptime_seconds=uptime,
                online_at=online_at,
                told_at=told_at,
                answered_at=seen.began_at,
            )
        for since, names in due.items():
            await send_revokes(
                self._broker, await StoredCancels(self._database).task_ids(since), workers=names
            )
        await _ToldWorkers(taken_at=seen.began_at, workers=told).save(self._database)
        self._last_seen = seen
