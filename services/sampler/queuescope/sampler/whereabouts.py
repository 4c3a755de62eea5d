"""What became of an unfinished run that is neither on the broker nor on a worker's list.

`lost` tells an engineer to run the task again, so it needs proof. A run that ended unseen is `unknown`, and one
that may still wait or run gets no verdict.
"""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from typing import Literal, NamedTuple

from queuescope.sampler.takers import Takers, doubt_period, takers_of
from queuescope.shared.held.departures import (
    REMEMBERED,
    Departure,
    by_our_clock,
    started_after,
)
from queuescope.shared.held.observation import Observation
from queuescope.shared.held.state import Evidence
from queuescope.shared.workers.prefetch import celery_release
from queuescope.shared.workers.reports import Worker, WorkerReport

# A worker starts a task and lists it as running at nearly the same moment.
_LISTING_DELAY = timedelta(seconds=2)
_GAP = "Events were missed since, so its end may have been among them."


class Unfinished(NamedTuple):
    task_id: str
    task_name: str | None
    status: str
    queue: str | None
    worker: str | None
    last_event_at: datetime
    first_seen_at: datetime
    eta: datetime | None = None
    sent_at: datetime | None = None
    received_at: datetime | None = None

    @property
    def holder(self) -> str | None:
        """`worker` may be that of an earlier attempt."""
        return self.worker if self.status == "started" or self.received_at else None


class Ending(NamedTuple):
    status: Literal["lost", "unknown"]
    reason: str


@dataclass(frozen=True)
class Whereabouts:
    """Everywhere that a task could be, as of one observation."""

    seen: Observation
    evidence: Evidence
    # Held by a worker, unacknowledged, or ready in a searched queue.
    found: set[str]
    searched_queues: set[str]
    _takers: dict[str | None, Takers] = field(default_factory=dict)

    def ending_of(self, run: Unfinished) -> Ending | None:
        if run.task_id in self.found or run.task_id in self._perhaps_finishing:
            return None
        if run.holder is None:
            return None if self._may_wait(run) else Ending("unknown", self._why_taken_unseen(run))
        if departure := self.evidence.departure(run.holder, run.last_event_at):
            return self._after_departure(run, departure)
        worker = self.evidence.by_name.get(run.holder)
        if worker is None:
            if self._may_wait(run) or not (self._has_gap(run) or self._quiet_for(run) > REMEMBERED):
                return None
            gap = f" {_GAP}" * self._has_gap(run)
            return Ending("unknown", f"{run.holder} took it, and has sent no heartbeat or reply lately.{gap}")
        if started_after(worker, run.last_event_at):
            if self._quiet_for(run) < self._doubt or self._may_wait(run):
                return None
            return Ending(
                "unknown", f"{worker.name} has restarted, and nothing says how its old process ended."
            )
        return self._with_live_worker(run, worker)

    def _with_live_worker(self, run: Unfinished, worker: Worker) -> Ending | None:
        report = self.evidence.reports.get(worker.name)
        if report is None or report.running is None or worker.name in self._twins:
            return None
        has_gap = self._has_gap(run, worker)
        # Only a missed event, or a late acknowledgement, can have put a started task back on the broker.
        is_off_broker = run.status == "started" and _acknowledges_early(report, run) and not has_gap
        if not is_off_broker and self._may_wait(run):
            return None
        if has_gap:
            cause = _GAP
        elif _drops_events(worker):
            cause = "Before Celery 5.7, a threads pool drops many events."
        else:
            cause = "A task that raises Ignore or Reject may send none, and events may have been turned off."
        return Ending("unknown", f"{worker.name} no longer has it, and no event says how it ended. {cause}")

    def _after_departure(self, run: Unfinished, departure: Departure) -> Ending | None:
        worker, (has_died, fact) = departure.worker, self.evidence.fate(departure)
        report = worker.report or WorkerReport()
        # Its last reply came after the start, and did not name the task.
        had_ended = (
            run.status == "started"
            and report.running is not None
            and report.tracking is not None
            and by_our_clock(worker, run.last_event_at) + _LISTING_DELAY < report.tracking.polled_at
            and all(task.task_id != run.task_id for task in report.running)
        )
        if run.status == "started" and has_died and not had_ended and _acknowledges_early(report, run):
            if _drops_events(worker):
                return Ending(
                    "unknown", f"{worker.name} died, but its threads pool may have dropped the last event."
                )
            return Ending("lost", f"{worker.name} died while it was running it: it {fact}.")
        # One that has said goodbye starts nothing more, and reports the end of what it runs.
        is_free = has_died or had_ended or (run.status != "started" and worker.said_goodbye)
        if not is_free or self._may_wait(run):
            return None
        if had_ended:
            return Ending(
                "unknown", f"It had left {worker.name} by its last reply, and no event says how it ended."
            )
        return Ending(
            "unknown", f"{worker.name} {'died' if has_died else 'stopped'}. {self._why_taken_unseen(run)}"
        )

    def _may_wait(self, run: Unfinished) -> bool:
        """On the broker, or with a worker that has not said so."""
        seen, quiet = self.seen, self._quiet_for(run)
        if not self.searched_queues >= ({run.queue} if run.queue in seen.depths else seen.depths.keys()):
            return True
        takers = self._takers_of(run)
        # Without its sent event nothing says when a retry is due, and until then it may wait outside its queue.
        may_be_delayed = (
            seen.unacked is None and run.status == "retried" and not (run.sent_at or run.received_at)
        )
        is_limited = run.status != "started" and run.task_name in takers.hidden_names
        if takers.hides_any or (run.eta and takers.hides_delayed) or is_limited or may_be_delayed:
            return quiet < REMEMBERED
        if takers.silent_until and run.last_event_at < takers.silent_until:
            return True
        return takers.has_strangers and quiet < self._doubt

    def _why_taken_unseen(self, run: Unfinished) -> str:
        takers = self._takers_of(run)
        if takers.unreporting:
            cause = f"{takers.unreporting} sends no task events, and may have run it."
        elif self._has_gap(run):
            cause = _GAP
        elif takers.has_strangers:
            cause = "A consumer that answers no question may have run it, or may still be running it."
        else:
            cause = "It expired or was purged there, or a worker that reported nothing took it."
        return f"Its message left the broker, and no event says what became of it. {cause}"

    def _takers_of(self, run: Unfinished) -> Takers:
        queue = run.queue if run.queue in self.seen.depths else None
        if queue not in self._takers:
            self._takers[queue] = takers_of(queue, self.seen, self.evidence, self._maybe_alive)
        return self._takers[queue]

    @cached_property
    def _maybe_alive(self) -> list[Departure]:
        return [each for each in self.evidence.departed if not self.evidence.fate(each).has_died]

    @cached_property
    def _perhaps_finishing(self) -> set[str]:
        """What was running on workers that have since left, and may still be at it."""
        reports = (each.worker.report for each in self._maybe_alive if each.worker.report)
        return {task.task_id for report in reports for task in report.running or ()}

    @cached_property
    def _twins(self) -> set[str]:
        """Of two workers with one name, a poll hears only one."""
        disconnected = self.evidence.departures.disconnected
        return {
            each.worker.name
            for each in self._maybe_alive
            if each.replaced_at and not each.worker.said_goodbye and each.key not in disconnected
        }

    def _has_gap(self, run: Unfinished, worker: Worker | None = None) -> bool:
        since = by_our_clock(worker, run.last_event_at) if worker else run.last_event_at
        # The newest comes first.
        return any(gap.end is None or gap.end > since for gap in self.evidence.ingest.gaps[:1])

    def _quiet_for(self, run: Unfinished) -> timedelta:
        return self.seen.began_at - max(run.last_event_at, run.eta or run.last_event_at)

    @property
    def _doubt(self) -> timedelta:
        return doubt_period(self.evidence)


def _acknowledges_early(report: WorkerReport, run: Unfinished) -> bool:
    """Then its message is gone for good, however deep its queue is."""
    if listed := next((task for task in report.running or () if task.task_id == run.task_id), None):
        return listed.acknowledged
    return bool(report.config and run.task_name and run.task_name not in report.config.late_ack_tasks)


def _drops_events(worker: Worker) -> bool:
    is_threaded = worker.report is not None and worker.report.pool == "thread"
    return is_threaded and (celery_release(worker.version) or (0, 0)) < (5, 7)
