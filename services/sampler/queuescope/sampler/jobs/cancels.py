"""Sends the stored cancels to each worker that comes online, since a worker keeps its revokes only in memory."""

import time
from typing import NamedTuple

from queuescope.sampler.jobs.watcher import Watcher
from queuescope.shared.base.database import Database
from queuescope.shared.base.resources import load_queries
from queuescope.shared.brokers.base import Broker
from queuescope.shared.held.observation import Observation
from queuescope.shared.workers.revokes import REMEMBERED_REVOKES, send_revokes

# A worker forgets a revoke after three hours, which a distant ETA outlasts.
_REFRESH_SECONDS = 3600

_queries = load_queries(__file__, "cancels")


class StoredCancels:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def exist(self) -> bool:
        return bool(await self._database.fetchval(_queries["any"]))

    async def task_ids(self) -> list[str]:
        return list(await self._database.fetchval(_queries["pending"], REMEMBERED_REVOKES))


class _Told(NamedTuple):
    pid: int | None
    uptime_seconds: int
    at: float


class CancelResender:
    def __init__(self, database: Database, broker: Broker, watcher: Watcher) -> None:
        self._database = database
        self._broker = broker
        self._watcher = watcher
        self._last_seen: Observation | None = None
        self._told: dict[str, _Told] = {}

    async def resend(self) -> None:
        seen = self._watcher.latest
        if seen is None:
            self._told = {}  # the broker was away, and workers may have missed a broadcast
        if seen is None or seen is self._last_seen:
            return
        # A worker that missed a poll drops out, and so is told again: it may have been disconnected.
        told, due, now = {}, [], time.monotonic()
        for name, report in seen.poll.reports.items():
            last, uptime = self._told.get(name), report.uptime_seconds or 0
            if (
                last
                and last.pid == report.pid
                and last.uptime_seconds <= uptime
                and now - last.at < _REFRESH_SECONDS
            ):
                told[name] = last._replace(uptime_seconds=uptime)
            else:
                told[name] = _Told(report.pid, uptime, now)
                due.append(name)
        if due:
            task_ids = await StoredCancels(self._database).task_ids()
            await send_revokes(self._broker, task_ids, workers=due)
        self._told, self._last_seen = told, seen
