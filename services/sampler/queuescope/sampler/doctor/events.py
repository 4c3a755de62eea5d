"""Tells that events are off from those that failed to arrive: `-E` and producers show in no reply."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple, Self

from queuescope.sampler.doctor.facts import LISTED, Facts
from queuescope.sampler.doctor.wording import celery, some_of
from queuescope.shared.base.clock import now
from queuescope.shared.doctor.findings import Finding, Fix
from queuescope.shared.held.observation import Observation
from queuescope.shared.workers.reports import WorkerReport

# One task can turn its own events off, so a worker that normally sends them must leave out this many.
_UNREPORTED_DESPITE_SETTING = 20


class Started(NamedTuple):
    """The stored runs that a worker started between two marks, for one task name."""

    worker: str
    task_name: str | None
    with_sent_event: int
    without_sent_event: int
    # Their senders' clocks disagree with the worker's.
    without_wait: int = 0


class WorkerTotals(NamedTuple):
    pid: int | None
    uptime_seconds: int
    tasks_started: int
    queues: list[str]
    sends_task_events: bool
    sends_sent_events: bool | None

    @classmethod
    def of(cls, report: WorkerReport) -> Self:
        config = report.config
        return cls(
            report.pid,
            report.uptime_seconds or 0,
            report.tasks_started or 0,
            report.queue_names,
            bool(config and config.sends_task_events),
            config.sends_sent_events if config else None,
        )


@dataclass(frozen=True)
class Mark:
    """The little of an observation that is kept until ingest has stored the events of its time."""

    began_at: datetime
    ended_at: datetime
    workers: dict[str, WorkerTotals]
    # Whether each queue had no due message anywhere.
    drained: dict[str, bool]
    # Redis shows every queue that was ever sent to.
    lists_every_queue: bool

    @classmethod
    def of(cls, seen: Observation, ended_at: datetime) -> Self:
        reports = seen.poll.reports
        holding = {task.queue for r in reports.values() for task in r.reserved or ()}
        holding |= {task.queue for r in reports.values() for task in r.running or () if not task.acknowledged}
        holding |= {
            seen.routes.queue_for(header.exchange, header.routing_key)
            for entry in seen.unacked or ()
            if (header := entry.header) and not header.eta
        }
        return cls(
            seen.began_at,
            ended_at,
            {name: WorkerTotals.of(r) for name, r in reports.items() if r.tasks_started is not None},
            {queue: depth.ready == 0 and queue not in holding for queue, depth in seen.depths.items()},
            seen.unacked is not None,
        )

    def has_worked_since(self, earlier: "Mark", name: str) -> bool:
        before, started = earlier.workers.get(name), self.workers[name].tasks_started
        return started != (before.tasks_started if before else 0)


@dataclass
class EventRecord:
    # By worker and process: the tasks that it has started since one of its events last arrived.
    unreported: dict[tuple[str, int | None], int] = field(default_factory=dict)
    reporting: set[tuple[str, int | None]] = field(default_factory=set)
    # By worker and process: the start of the latest period in which it left a task unreported.
    _unreported_at: dict[tuple[str, int | None], datetime] = field(default_factory=dict)
    # By worker and process: when it was first known to have obeyed the order to send events.
    _turned_on_at: dict[tuple[str, int | None], datetime] = field(default_factory=dict)
    # By task name: when it last ran without a sent event.
    unsent: dict[str, datetime] = field(default_factory=dict)
    # By task name: when a wait was last left out.
    unmeasured: dict[str, datetime] = field(default_factory=dict)
    # Since the last gap. What is on a queue that was drained since then was sent while ingest listened.
    _drained: dict[str, bool] | None = None

    def note_turned_on(self, seen: Observation, names: Collection[str]) -> None:
        processes = [
            (each.name, each.report.pid) for each in seen.workers if each.report and each.name in names
        ]
        self._turned_on_at = {each: self._turned_on_at.get(each, now()) for each in processes}

    def still_unreported(self, process: tuple[str, int | None]) -> int:
        """What it ran before its events were turned on says nothing of them now, and it may stay idle for long."""
        turned_on_at, unreported_at = self._turned_on_at.get(process), self._unreported_at.get(process)
        is_cured = turned_on_at and unreported_at and unreported_at < turned_on_at
        return 0 if is_cured else self.unreported.get(process, 0)

    def note_gap(self) -> None:
        self._drained = None

    def note(self, first: Mark, last: Mark, runs: Collection[Started], heard: Collection[str]) -> None:
        """For two marks between which every event was stored. `heard` are the workers that sent any."""
        if self._drained is None:
            self._drained = dict(first.drained)
        for queue, drained in first.drained.items():
            self._drained[queue] = drained or self._drained.get(queue, first.lists_every_queue)
        self._note_workers(first, last, heard)
        any_sent = any(run.with_sent_event for run in runs)
        for run in runs:
            if run.task_name and run.with_sent_event:
                self.unsent.pop(run.task_name, None)
                self.unmeasured.pop(run.task_name, None)
        self.unmeasured |= {
            run.task_name: last.ended_at for run in runs if run.task_name and run.without_wait
        }
        for run in runs:
            if not (run.task_name and run.without_sent_event and (worker := last.workers.get(run.worker))):
                continue
            recent = all(self._drained.get(queue, first.lists_every_queue) for queue in worker.queues)
            # Producers mostly share the workers' configuration.
            if recent or (worker.sends_sent_events is False and not any_sent):
                self.unsent[run.task_name] = last.ended_at

    def _note_workers(self, first: Mark, last: Mark, heard: Collection[str]) -> None:
        for name, latest in last.workers.items():
            process, before = (name, latest.pid), first.workers.get(name)
            if name in heard:
                self.reporting.add(process)
                self.unreported.pop(process, None)
                continue
            if before and before.pid == latest.pid and before.tasks_started <= latest.tasks_started:
                started = latest.tasks_started - before.tasks_started
            else:
                is_new = latest.uptime_seconds <= (last.ended_at - first.began_at).total_seconds() + 1
                started = latest.tasks_started if is_new else 0
                self.unreported.pop(process, None)
            if started:
                self.unreported[process] = self.unreported.get(process, 0) + started
                self._unreported_at[process] = first.began_at
            if latest.sends_task_events:
                self.reporting.add(process)

    def forget(self, seen: Observation, remembered: timedelta) -> None:
        known = {(worker.name, worker.report.pid) for worker in seen.workers if worker.report}
        self.reporting &= known
        self.unreported = {process: n for process, n in self.unreported.items() if process in known}
        self._unreported_at = {each: at for each, at in self._unreported_at.items() if each in known}
        self.unsent = {name: at for name, at in self.unsent.items() if seen.began_at - at < remembered}
        self.unmeasured = {
            name: at for name, at in self.unmeasured.items() if seen.began_at - at < remembered
        }


def find_disabled_events(facts: Facts, record: EventRecord) -> Iterator[Finding]:
    mute = {}
    for name, report in sorted(facts.seen.poll.reports.items()):
        needed = _UNREPORTED_DESPITE_SETTING if (name, report.pid) in record.reporting else 1
        if record.still_unreported((name, report.pid)) >= needed:
            mute[name] = report
    if mute:
        yield _worker_events_off(mute, sum(record.unreported[name, r.pid] for name, r in mute.items()))
    if names := sorted(record.unsent):
        yield Finding(
            kind="events_disabled",
            severity="warning",
            summary=(
                f"The producers of {some_of(names)} lack task_send_sent_event = True, "
                "so the queue and the wait of those runs are unknown."
            ),
            evidence={"setting": "task_send_sent_event", "task_names": names[:LISTED]},
            fixes=[
                Fix(
                    title="Turn sent events on wherever tasks are sent: web servers, beat and workers",
                    setting="task_send_sent_event = True",
                    cost="A restart of the producers, and one small message for each task.",
                )
            ],
            will_not_help=["-E: it turns on only the workers' own events."],
            key="events_disabled:task_send_sent_event",
        )


def _worker_events_off(mute: dict[str, WorkerReport], unreported: int) -> Finding:
    if all(report.config and report.config.sends_task_events for report in mute.values()):
        cause = (
            "worker_send_task_events is set, so they were turned off remotely, "
            "or event_exchange or event_serializer is not what Queuescope reads"
        )
    else:
        cause = "worker_send_task_events = True, or -E, is missing"
    return Finding(
        kind="events_disabled",
        severity="warning",
        worker=next(iter(mute)) if len(mute) == 1 else None,
        summary=f"No task events arrive from {some_of(mute)}, so those runs are not recorded: {cause}.",
        evidence={
            "setting": "worker_send_task_events",
            "workers": list(mute)[:LISTED],
            "unreported_tasks": unreported,
        },
        fixes=[
            Fix(
                title="Turn task events on",
                setting="worker_send_task_events = True",
                cost="A restart, and about three small messages for each task.",
            ),
            Fix(
                title="Turn them on in the running workers",
                command=celery("control", "enable_events"),
                cost="The command lasts until a worker restarts. The button keeps them on for later workers too.",
                first_aid=True,
                action="enable_events",
            ),
        ],
        key="events_disabled:worker_send_task_events",
    )
