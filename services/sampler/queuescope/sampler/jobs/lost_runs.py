"""Marks as lost the unfinished runs that are neither on the broker nor with a worker."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

import structlog

from queuescope.sampler.jobs.watcher import Watcher
from queuescope.shared.base.database import Database
from queuescope.shared.base.resources import load_queries
from queuescope.shared.base.settings import Settings
from queuescope.shared.brokers.base import Broker
from queuescope.shared.held.observation import Observation
from queuescope.shared.runs.ingest_status import read_ingest_status
from queuescope.shared.runs.writes import mark_ended

# Deeper queues are not searched; their runs wait until the queue is shorter.
_DEEPEST_SEARCH = 2_000
_RUNS_PER_SWEEP = 20_000
# A solo worker, or one in a warm shutdown, is silent while it works. It gets this many times the usual limit.
_DOUBT_FACTOR = 15

_queries = load_queries(__file__, "lost_runs")
_log = structlog.get_logger()


class Unfinished(NamedTuple):
    task_id: str
    task_name: str | None
    status: str
    queue: str | None
    worker: str | None
    last_event_at: datetime
    first_seen_at: datetime


@dataclass(frozen=True)
class Whereabouts:
    """Everywhere that a task could be, as of one observation."""

    seen: Observation
    silence_seconds: float
    # Held by a worker, unacknowledged, or ready in a searched queue.
    found: set[str]
    searched_queues: set[str]

    def missing(self, runs: Collection[Unfinished]) -> list[Unfinished]:
        seen = self.seen
        may_hide = self._workers_that_may_hide()
        # On RabbitMQ only workers can say what they hold, and a task whose events were missed names none.
        all_heard = {
            queue
            for queue in self.searched_queues
            if seen.unacked is not None
            or (seen.depths[queue].consumers or 0)
            <= sum(queue in r.queue_names and name not in may_hide for name, r in seen.poll.reports.items())
        }
        everywhere = all_heard >= seen.depths.keys()
        reports = seen.poll.reports.values()
        limited = {name for report in reports if report.config for name in report.config.rate_limits}

        def is_missing(run: Unfinished) -> bool:
            if run.task_id in self.found or run.worker in may_hide:
                return False
            if run.status == "started" and self._acknowledged_early(run):
                return True
            if seen.unacked is None and run.status != "started" and run.task_name in limited:
                return False  # workers list no task that a rate limit holds back
            return run.queue in all_heard if run.queue in seen.depths else everywhere

        return [run for run in runs if is_missing(run)]

    def _workers_that_may_hide(self) -> set[str]:
        seen = self.seen
        parts = ("running",) if seen.unacked is not None else ("running", "reserved", "delayed", "config")
        unreadable = {
            n for n, r in seen.poll.reports.items() if any(getattr(r, part) is None for part in parts)
        }
        return unreadable | {
            worker.name
            for worker in seen.silent
            if seen.silent_seconds(worker)
            < self.silence_seconds * (_DOUBT_FACTOR if worker.said_goodbye or worker.may_be_solo else 1)
        }

    def _acknowledged_early(self, run: Unfinished) -> bool:
        """Then its message is gone for good, however deep its queue is."""
        worker = next((worker for worker in self.seen.workers if worker.name == run.worker), None)
        config = worker.report.config if worker and worker.report else None
        return bool(config and run.task_name not in config.late_ack_tasks)


class LostRunFinder:
    """A task in motion can slip past one look, so a run must be missing from two, with no event in between."""

    def __init__(self, settings: Settings, database: Database, broker: Broker, watcher: Watcher) -> None:
        self._silence_seconds = settings.worker_silence_seconds
        self._database = database
        self._broker = broker
        self._watcher = watcher
        self._last_seen: Observation | None = None
        # task id -> (its last event, when it was first missed)
        self._suspects: dict[str, tuple[datetime, datetime]] = {}
        self._resume_at: datetime | None = None

    async def sweep(self) -> None:
        seen = self._watcher.latest
        if seen is None or seen is self._last_seen or seen.poll.unreadable:
            return
        self._last_seen = seen
        quiet_since = seen.began_at - timedelta(seconds=self._silence_seconds / 4)
        deep = [queue for queue, depth in seen.depths.items() if not self._searchable(depth.ready)]
        rows = await self._database.fetch(
            _queries["unfinished"], quiet_since, deep, self._resume_at, _RUNS_PER_SWEEP
        )
        runs = [Unfinished(*row) for row in rows]
        missing = (await self._search(seen, runs)).missing(runs)

        ingest = await read_ingest_status(self._database, seen.began_at)
        suspects, lost = {}, []
        for run in missing:
            last_event_at, missed_at = self._suspects.get(run.task_id, (None, seen.began_at))
            if last_event_at != run.last_event_at:
                missed_at = seen.began_at
            # Its last event may still be on its way through ingest.
            stored = ingest.stored_until and ingest.stored_until > missed_at and (ingest.lag_seconds or 0) < 2
            if missed_at < seen.began_at and stored:
                lost.append(run)
            else:
                suspects[run.task_id] = (run.last_event_at, missed_at)
        self._suspects = suspects
        if not suspects:
            self._resume_at = runs[-1].first_seen_at if len(runs) == _RUNS_PER_SWEEP else None
        if lost:
            reasons = dict.fromkeys(lost, "It was found neither on the broker nor with a worker.")
            _log.info("runs_lost", count=await mark_ended(self._database, "lost", reasons))

    def _searchable(self, ready: int | None) -> bool:
        return ready is not None and ready <= (_DEEPEST_SEARCH if self._broker.peek else 0)

    async def _search(self, seen: Observation, runs: list[Unfinished]) -> Whereabouts:
        found = {task.task_id for report in seen.poll.reports.values() for task in report.taken}
        found |= {entry.header.task_id for entry in seen.unacked or () if entry.header}
        searched = {queue for queue, depth in seen.depths.items() if depth.ready == 0}
        broker = self._broker
        if broker.peek and broker.unacked:
            wanted = {run.queue for run in runs if run.task_id not in found}
            strays = await broker.peek.stray_lists(seen.depths) if wanted else {}
            searched -= strays.keys()
            for queue, depth in seen.depths.items():
                if queue in strays or not (
                    depth.ready and self._searchable(depth.ready) and wanted & {queue, None}
                ):
                    continue
                if (ready := await broker.peek.ready_ids(queue, _DEEPEST_SEARCH)) is not None:
                    found |= ready
                    searched.add(queue)
            if wanted:
                # What a worker took since the observation.
                found |= {entry.header.task_id for entry in await broker.unacked.read() if entry.header}
        return Whereabouts(seen, self._silence_seconds, found, searched)
