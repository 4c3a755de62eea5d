"""Gathers what the rules need after each poll, and stores their findings."""

import time
from collections import deque
from datetime import datetime, timedelta

from queuescope.sampler.doctor import blind_spots, broker_setup
from queuescope.sampler.doctor.clocks import find_skewed_clocks
from queuescope.sampler.doctor.consumers import find_missing_consumers, find_stalled_workers
from queuescope.sampler.doctor.departures import (
    LeftRun,
    find_likely_orphans,
    find_stranded_runs,
    leaving_times,
)
from queuescope.sampler.doctor.events import EventRecord, Mark, Started, find_disabled_events
from queuescope.sampler.doctor.facts import Facts
from queuescope.sampler.doctor.mixed_runtimes import find_mixed_runtimes
from queuescope.sampler.doctor.persistence import SLACK, Persistence
from queuescope.sampler.doctor.schedules import check_schedules
from queuescope.sampler.doctor.serializers import find_refused_commands
from queuescope.sampler.doctor.starvation import find_starvation
from queuescope.sampler.doctor.unacked import find_distant_etas, find_orphans
from queuescope.sampler.jobs.watcher import Watcher
from queuescope.shared.base.clock import now
from queuescope.shared.base.database import Database
from queuescope.shared.base.errors import BrokerUnavailable
from queuescope.shared.base.resources import load_queries
from queuescope.shared.base.settings import Settings
from queuescope.shared.brokers.base import Broker
from queuescope.shared.brokers.ports.capability import require
from queuescope.shared.brokers.ports.peek import Peek
from queuescope.shared.brokers.ports.unacked import Unacked, UnackedMessages
from queuescope.shared.doctor.findings import Finding, Findings
from queuescope.shared.held.departures import REMEMBERED
from queuescope.shared.held.observation import Observation
from queuescope.shared.held.state import Evidence, eta_beyond_visibility_timeout, shortest_visibility_timeout
from queuescope.shared.held.verdicts import evidence_of, judge_all
from queuescope.shared.queues.snapshots import WAIT_WINDOW_SECONDS, fresh_seconds
from queuescope.shared.runs.steps import History
from queuescope.shared.runs.timings import read_timings
from queuescope.shared.workers.orders import events_turned_on

# However quick the polls, nothing briefer is worth a finding.
_SHORTEST_POLL_SECONDS = 1.0
_UNSENT_REMEMBERED_POLLS = 120
_RUNS_PER_QUEUE = 20_000
_MARKS = 50
_MOST_HISTORIES = 1_000
# Of more messages than this, only those are judged whose runs name a worker that has left.
_MOST_JUDGED = 2_000

_queries = load_queries(__file__, "doctor")


async def workers_of_attempts(database: Database, since: datetime) -> set[str]:
    """A run names one worker, but others may have reported a share of its broadcast, or an attempt before a retry."""
    rows = await database.fetch(_queries["latest_histories"], since, _MOST_HISTORIES)
    steps = (step for row in rows for step in History.unpack(row["history"], None, None).steps)
    return {worker for _, _, _, worker, _ in steps if worker}


class Doctor:
    def __init__(self, settings: Settings, database: Database, broker: Broker, watcher: Watcher) -> None:
        self._settings = settings
        self._database = database
        self._broker = broker
        self._watcher = watcher
        self._poll = timedelta(seconds=max(settings.worker_poll_interval_seconds, _SHORTEST_POLL_SECONDS))
        self._persistence = Persistence(self._poll)
        self._resumed = False
        self._recent: deque[Observation] = deque()
        self._marks: deque[Mark] = deque(maxlen=_MARKS)
        self._events = EventRecord()
        self._mixed: list[Finding] = []
        self._study_at = 0.0

    async def check(self) -> None:
        seen = self._watcher.latest
        if seen is None or (self._recent and seen is self._recent[-1]):
            return
        self._marks.append(Mark.of(seen, now()))
        earlier = self._earlier_than(seen)
        if earlier is None:
            return
        database = self._database
        if not self._resumed and (last := await Findings.load(database, 2 * fresh_seconds(self._settings))):
            self._persistence.resume(last.findings, seen.began_at)
        self._resumed = True
        paused = {row["queue"] for row in await database.fetch(_queries["paused"])}
        facts = Facts(seen, earlier, paused, self._settings.worker_silence_seconds)
        evidence = await evidence_of(database, seen, facts.silence_seconds)
        await self._follow_events(seen, evidence.ingest.stored_until)
        unchecked = await self._blind_spots(facts, evidence)
        is_caught_up = evidence.ingest.lag_seconds is not None and evidence.ingest.lag_seconds < 2
        left = await self._left_behind(evidence)
        suspected = [
            *find_starvation(facts, self._persistence.standing),
            *find_missing_consumers(facts),
            *find_stalled_workers(facts),
            *find_disabled_events(facts, self._events),
            *find_refused_commands(facts, require(self._broker.control).dialect),
            *find_skewed_clocks(facts, self._events.unmeasured, is_caught_up=is_caught_up),
            *find_stranded_runs(_without_message(left, seen), evidence),
            *self._mixed,
            *await check_schedules(database, seen, workers_report=not self._events.unreported),
        ]
        partly_blind = any(
            blind_spots.unheard_workers(each, facts.silence_seconds) for each in (seen, earlier)
        )
        if self._broker.unacked:
            suspected += await self._check_unacked(facts, evidence, left, self._broker.unacked)
        if self._broker.peek:
            try:
                suspected += await self._check_setup(facts, self._broker.peek)
            except BrokerUnavailable as error:
                unchecked.append(f"Redis's own settings: {error}")
        findings = self._persistence.confirm(suspected, seen.began_at, partly_blind=partly_blind)
        await Findings(findings=findings, unchecked=unchecked).save(database)

    async def study_runtimes(self) -> None:
        """Apart from `check`, which must not wait for it. It may take a twentieth of the time."""
        seen, began = self._watcher.latest, time.monotonic()
        if seen is None or began < self._study_at:
            return
        since = now() - timedelta(seconds=WAIT_WINDOW_SECONDS)
        mixed: list[Finding] = []
        for queue in sorted({queue for report in seen.poll.reports.values() for queue in report.queue_names}):
            timings = await read_timings(self._database, queue, since, _RUNS_PER_QUEUE)
            if any(find_mixed_runtimes(queue, timings)):
                # Once the long tasks are routed elsewhere, their past runs here no longer count.
                for row in await self._database.fetch(_queries["moved_away"], queue, list(timings)):
                    del timings[row["name"]]
                mixed += find_mixed_runtimes(queue, timings)
        self._mixed = mixed
        self._study_at = began + max(20 * (time.monotonic() - began), 2 * self._poll.total_seconds())

    def _earlier_than(self, seen: Observation) -> Observation | None:
        """The latest observation that is a whole poll older. Workers that arrive cause polls in between."""
        recent, cutoff = self._recent, seen.began_at - (1 - SLACK) * self._poll
        if recent and recent[-1].polling_since != seen.polling_since and not seen.poll.unasked:
            recent.clear()
        recent.append(seen)
        while len(recent) > 1 and recent[1].began_at <= cutoff:
            recent.popleft()
        return recent[0] if recent[0].began_at <= cutoff else None

    async def _blind_spots(self, facts: Facts, evidence: Evidence) -> list[str]:
        seen, ingest = facts.seen, evidence.ingest
        of_events = blind_spots.why_events_unchecked(seen, ingest)
        # Workers without heartbeats show only in their task events.
        quiet = [] if of_events else blind_spots.unreporting_workers(seen)
        if quiet and not await self._database.fetch(_queries["heard"], seen.began_at - REMEMBERED, quiet):
            of_events = blind_spots.why_no_event_is_read(quiet, ingest)
        return list(filter(None, (blind_spots.why_workers_unchecked(seen, facts.silence_seconds), of_events)))

    async def _follow_events(self, seen: Observation, stored_until: datetime | None) -> None:
        """Compares the polls with the stored events, as far as ingest has come."""
        marks = self._marks
        self._events.forget(seen, _UNSENT_REMEMBERED_POLLS * self._poll)
        self._events.note_turned_on(seen, await events_turned_on(self._database))
        if stored_until is None:
            return
        # A sent event can arrive a little after the received one.
        settled = [mark for mark in marks if mark.ended_at + timedelta(seconds=1) <= stored_until]
        if len(settled) > 1:
            await self._compare(settled[0], settled[-1])
            for _ in settled[1:]:
                marks.popleft()

    async def _compare(self, first: Mark, last: Mark) -> None:
        database, names = self._database, list(last.workers)
        if not await database.fetchval(_queries["is_covered"], first.began_at, last.ended_at):
            self._events.note_gap()
            return
        queues = ["", *{queue for worker in last.workers.values() for queue in worker.queues}]
        rows = await database.fetch(_queries["started"], first.began_at, last.ended_at, queues, names)
        runs = [Started(*row) for row in rows]
        heard = {run.worker for run in runs}
        others = [name for name in names if name not in heard]
        heard |= {row["name"] for row in await database.fetch(_queries["heard"], first.began_at, others)}
        if any(last.has_worked_since(first, name) for name in names if name not in heard):
            heard |= await workers_of_attempts(database, first.began_at)
        self._events.note(first, last, runs, heard)

    async def _left_behind(self, evidence: Evidence) -> list[LeftRun]:
        times = leaving_times(evidence)
        rows = (
            await self._database.fetch(_queries["left_with"], list(times), list(times.values()))
            if times
            else []
        )
        return [LeftRun(*row) for row in rows]

    async def _check_unacked(
        self, facts: Facts, evidence: Evidence, left: list[LeftRun], unacked: UnackedMessages
    ) -> list[Finding]:
        seen = facts.seen
        timeout = shortest_visibility_timeout(seen.poll.reports.values(), unacked.visibility_timeout_seconds)
        distant = [entry for entry in seen.unacked or () if eta_beyond_visibility_timeout(entry, timeout)]
        found = list(find_distant_etas(facts, await self._uncancelled(distant), timeout))
        # Judging reads the messages' runs, so it is kept to those that a worker can have left behind.
        taken_by = max((at.timestamp() for at in leaving_times(evidence).values()), default=0)
        entries = [
            entry
            for entry in seen.unacked or ()
            if entry.taken_at < taken_by and entry.header and entry.header.task_id not in evidence.listed
        ]
        if len(entries) > _MOST_JUDGED:
            task_ids = {run.task_id for run in left}
            entries = [entry for entry in entries if entry.header and entry.header.task_id in task_ids]
        entries = await self._uncancelled(entries)
        judged = list(zip(entries, await judge_all(self._database, entries, evidence), strict=True))
        return [
            *found,
            *find_orphans(facts, judged, timeout),
            *find_likely_orphans(judged, evidence, timeout),
        ]

    async def _uncancelled(self, entries: list[Unacked]) -> list[Unacked]:
        """A cancelled task does not run, however late or often it is delivered."""
        task_ids = [entry.header.task_id for entry in entries if entry.header]
        cancelled = set(await self._database.fetchval(_queries["cancelled"], task_ids)) if task_ids else set()
        return [entry for entry in entries if entry.header and entry.header.task_id not in cancelled]

    async def _check_setup(self, facts: Facts, peek: Peek) -> list[Finding]:
        seen, broker = facts.seen, self._broker
        found = [
            *broker_setup.find_stray_lists(facts, await peek.stray_lists(seen.depths)),
            *broker_setup.find_differing_options(facts, self._settings.broker_transport_options),
        ]
        if not (seen.workers or broker.bindings):
            prefixes = await peek.other_key_prefixes()
            found += broker_setup.find_other_prefix(peek.key_prefix, prefixes)
        details, _ = await broker.describe()
        return [*found, *broker_setup.find_eviction_risk(details["memory"])]


def _without_message(left: list[LeftRun], seen: Observation) -> list[LeftRun]:
    """The started runs that no finding about an unacknowledged message covers."""
    started = [run for run in left if run.is_started]
    unacked = {entry.header.task_id for entry in seen.unacked or () if entry.header} if started else set()
    return [run for run in started if run.task_id not in unacked]
