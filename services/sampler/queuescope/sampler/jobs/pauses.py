"""Keeps pauses in force for workers that start later, and finishes resumes that a worker missed."""

from datetime import datetime

from queuescope.sampler.jobs.watcher import Watcher
from queuescope.shared.base.database import Database
from queuescope.shared.base.resources import load_queries
from queuescope.shared.brokers.base import Broker
from queuescope.shared.held.observation import Observation
from queuescope.shared.queues.pauses import Pauses, Reports, consumers_of
from queuescope.shared.workers.polls import poll_workers

_ARRIVAL_REPLY_SECONDS = 0.5
# How long a worker that has vanished is still owed its resume.
_OWED_SECONDS = 86_400

_queries = load_queries(__file__, "pauses")


class PauseKeeper:
    def __init__(self, database: Database, broker: Broker, watcher: Watcher) -> None:
        self._database = database
        self._broker = broker
        self._watcher = watcher
        self._pauses = Pauses(database, broker)
        self._last_seen: Observation | None = None
        self._greeted: set[tuple[str, datetime]] = set()

    async def enforce(self) -> None:
        unsettled = await self._pauses.unsettled()
        paused = [queue for queue, is_paused in unsettled.items() if is_paused]
        if paused:
            await self._stop(paused, await self._ask_arrivals())
        seen = self._watcher.latest
        if seen is None or seen is self._last_seen:
            return
        self._last_seen = seen
        await self._stop(paused, seen.poll.reports)
        for queue in unsettled.keys() - paused:
            await self._finish_resume(queue, seen)

    async def _ask_arrivals(self) -> Reports:
        """A worker announces itself before it can answer, so the poll that it sets off often misses it."""
        arrivals = {(row[0], row[1]) for row in await self._database.fetch(_queries["list_arrivals"])}
        names = [name for name, _ in arrivals - self._greeted]
        poll = await poll_workers(self._broker, destination=names, timeout_seconds=_ARRIVAL_REPLY_SECONDS)
        answered = {name for name, report in poll.reports.items() if report.queues is not None}
        self._greeted = {each for each in arrivals if each in self._greeted or each[0] in answered}
        return poll.reports

    async def _stop(self, queues: list[str], reports: Reports) -> None:
        for queue in queues:
            if consumers := consumers_of(queue, reports):
                await self._pauses.stop(queue, consumers)

    async def _finish_resume(self, queue: str, seen: Observation) -> None:
        remembered = {worker.name for worker in seen.workers}
        async with self._pauses.locked(queue) as record:
            if await record.is_paused():
                return
            stopped = await record.stopped()
            old = [each for each in stopped if each.stopped_seconds > _OWED_SECONDS]
            await record.forget([each for each in old if each.worker not in remembered])
        if back := [each.worker for each in stopped if each.worker in seen.poll.reports]:
            await self._pauses.restart(queue, back)
