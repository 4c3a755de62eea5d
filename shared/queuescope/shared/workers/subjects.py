"""A worker whose held tasks are being worked out, and what its `stats` alone prove."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Self

from queuescope.shared.workers.prefetch import configured_multiplier, count_etas
from queuescope.shared.workers.reports import TakenTask, Tracking, Worker, WorkerReport

# More ETA tasks than this are counted, and never listed.
MOST_LISTED = 2_000


@dataclass(frozen=True)
class Subject:
    name: str
    report: WorkerReport
    tracking: Tracking
    # Its last report, if that is of the same process and connection.
    previous: WorkerReport | None
    clock_offset: timedelta

    @classmethod
    def of(cls, name: str, report: WorkerReport, stored: Worker | None, polled_at: datetime) -> Self:
        previous = (
            stored.report if stored and stored.report and report.is_same_process(stored.report) else None
        )
        last = (previous.tracking if previous else None) or Tracking(polled_at=polled_at)
        online_at = stored.online_at if stored else None
        if last.online_at and last.online_at != online_at:
            previous = None  # a worker that reconnects gives up what it held
        tracking = report.tracking = Tracking(
            polled_at=polled_at,
            listed_at=polled_at,
            online_at=online_at,
            sends_events=last.sends_events,
            multiplier=last.multiplier if previous else None,
            queues=sorted({*last.queues, *report.queue_names, *(stored.paused_queues if stored else ())}),
            rests=dict(last.rests),
        )
        offset = timedelta(seconds=stored.clock_offset_seconds if stored else 0)
        return cls(name, report, tracking, previous, offset)

    @property
    def started_at(self) -> datetime:
        """Of its process, by our clock."""
        return self.tracking.polled_at - timedelta(seconds=self.report.uptime_seconds or 0)

    @property
    def only_queue(self) -> str | None:
        return self.tracking.queues[0] if len(self.tracking.queues) == 1 else None

    @property
    def is_steady(self) -> bool:
        """Since the last poll it has started no task, and its ETA tasks are as many."""
        previous, report = self.previous, self.report
        return previous is not None and (
            (previous.tasks_started, previous.prefetch_count) == (report.tasks_started, report.prefetch_count)
        )

    @property
    def proven_etas(self) -> int | None:
        return count_etas(self.report, self.tracking.multiplier)

    @property
    def likely_etas(self) -> int | None:
        return count_etas(self.report, self.tracking.multiplier or configured_multiplier(self.report))

    @property
    def has_too_many_etas(self) -> bool:
        return (self.likely_etas or 0) > MOST_LISTED

    def is_due(self, eta: datetime | None) -> bool:
        return eta is None or eta <= self.tracking.polled_at + self.clock_offset

    def fills_window(self, reserved: list[TakenTask], *, one_window: bool) -> bool:
        """Then it can hold no other. Without `one_window`, each of its queues may have a window of its own."""
        slots = self.report.autoscale_max or self.report.concurrency or 0
        window = slots * (self.tracking.multiplier or configured_multiplier(self.report))
        unacknowledged = len(reserved) + sum(not task.acknowledged for task in self.report.running or ())
        return 0 < window * (1 if one_window else len(self.tracking.queues)) <= unacknowledged

    def deduce_from_stats(self, *, one_window: bool) -> None:
        report, previous = self.report, self.previous
        if self.proven_etas == 0:
            report.delayed = []
        if previous is None or not self.is_steady:
            return
        if report.delayed is None and self.proven_etas is not None and previous.delayed is not None:
            unchanged = not any(self.is_due(task.eta) for task in previous.delayed)
            report.delayed = (
                previous.delayed if unchanged and len(previous.delayed) == self.proven_etas else None
            )
        # One look is no proof of a free slot, since a busy pool shows some between its tasks.
        if has_free_slot(previous) and has_free_slot(report):
            report.reserved = []
        elif (
            previous.reserved
            and report.delayed == []
            and self.fills_window(previous.reserved, one_window=one_window)
        ):
            report.reserved = previous.reserved

    def learn_multiplier(self) -> None:
        """From a true list of its ETA tasks, unless that may be of another moment than the prefetch count."""
        report = self.report
        slots = report.autoscale_max or report.concurrency
        if report.delayed is None or not slots or count_etas(report, 1) is None:
            return
        multiplier, rest = divmod((report.prefetch_count or 0) - len(report.delayed), slots)
        is_sound = multiplier > 0 and not rest
        if is_sound and multiplier == configured_multiplier(report):
            self.tracking.multiplier = multiplier
        elif self.is_steady:
            self.tracking.multiplier = multiplier if is_sound else None


def has_free_slot(report: WorkerReport) -> bool:
    return report.running is not None and len(report.running) < (report.concurrency or 0)
