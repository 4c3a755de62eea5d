"""Looks for unfinished runs on the broker and with the workers, and gives those that are nowhere a verdict."""

from datetime import datetime, timedelta

import structlog

from queuescope.sampler.jobs.watcher import Watcher
from queuescope.sampler.whereabouts import Ending, Unfinished, Whereabouts
from queuescope.shared.base.database import Database
from queuescope.shared.base.resources import load_queries
from queuescope.shared.base.settings import Settings
from queuescope.shared.brokers.base import Broker
from queuescope.shared.held.observation import Observation
from queuescope.shared.held.verdicts import evidence_of
from queuescope.shared.runs.writes import mark_ended

# Deeper queues are not searched; their runs wait until the queue is shorter.
_DEEPEST_SEARCH = 2_000
_RUNS_PER_SWEEP = 20_000

_queries = load_queries(__file__, "lost_runs")
_log = structlog.get_logger()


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
        if seen is None or seen is self._last_seen or seen.poll.unreadable or seen.poll.unasked:
            return
        self._last_seen = seen
        quiet_since = seen.began_at - timedelta(seconds=self._silence_seconds / 4)
        deep = [queue for queue, depth in seen.depths.items() if not self._searchable(depth.ready)]
        rows = await self._database.fetch(
            _queries["unfinished"], quiet_since, deep, self._resume_at, _RUNS_PER_SWEEP
        )
        runs = [Unfinished(*row) for row in rows]
        whereabouts = await self._search(seen, runs) if runs else None
        suspects: dict[str, tuple[datetime, datetime]] = {}
        ended: dict[Unfinished, Ending] = {}
        for run in runs:
            if not (whereabouts and (ending := whereabouts.ending_of(run))):
                continue
            last_event_at, missed_at = self._suspects.get(run.task_id, (None, seen.began_at))
            if last_event_at != run.last_event_at:
                missed_at = seen.began_at
            # Its last event may still be on its way through ingest.
            ingest = whereabouts.evidence.ingest
            stored = ingest.stored_until and ingest.stored_until > missed_at and (ingest.lag_seconds or 0) < 2
            if missed_at < seen.began_at and stored:
                ended[run] = ending
            else:
                suspects[run.task_id] = (run.last_event_at, missed_at)
        self._suspects = suspects
        if not suspects:
            self._resume_at = runs[-1].first_seen_at if len(runs) == _RUNS_PER_SWEEP else None
        for status in {ending.status for ending in ended.values()}:
            reasons = {run: ending.reason for run, ending in ended.items() if ending.status == status}
            _log.info(
                "runs_ended_unseen", status=status, count=await mark_ended(self._database, status, reasons)
            )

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
        evidence = await evidence_of(self._database, seen, self._silence_seconds)
        return Whereabouts(seen, evidence, found, searched)
