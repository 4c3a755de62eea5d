"""Work left with a worker that is gone, though nothing proves it dead."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from queuescope.sampler.doctor.facts import LISTED, commonest
from queuescope.sampler.doctor.wording import some_of
from queuescope.shared.base.wording import counted, duration
from queuescope.shared.brokers.ports.unacked import Unacked
from queuescope.shared.doctor.findings import Finding, Fix
from queuescope.shared.held.departures import Departure
from queuescope.shared.held.state import Evidence, UnackedState, Verdict, came_back_after

# A worker can take a message for this long after its last sign of life.
_LAST_TAKE = timedelta(seconds=30)
_CAME_BACK_LATELY = timedelta(hours=1)
_GRACE = Fix(
    title="Allow a stopping worker longer than its longest task",
    cost="Slower deploys. In Kubernetes this is terminationGracePeriodSeconds.",
)


class LeftRun(NamedTuple):
    task_id: str
    task_name: str | None
    worker: str
    last_event_at: datetime
    is_started: bool


def leaving_times(evidence: Evidence) -> dict[str, datetime]:
    """For each worker that may have left work behind: the time, by its own clock, before which it took that."""
    times = {
        worker.name: worker.online_at
        for worker in evidence.workers
        if worker.online_at and evidence.polled_at - worker.online_at < _CAME_BACK_LATELY
    }
    for each in evidence.departed:
        if _is_overdue(each, evidence):
            at = (each.replaced_at or each.last_sign_at + _LAST_TAKE) + timedelta(
                seconds=each.worker.clock_offset_seconds
            )
            times[each.worker.name] = max(at, times.get(each.worker.name, at))
    return times


def _is_overdue(departure: Departure, evidence: Evidence) -> bool:
    """Gone for longer than a worker may be silent, and not merely busy."""
    left = (
        departure.worker.said_goodbye
        or departure.replaced_at
        or departure.key in evidence.departures.disconnected
    )
    is_long = (evidence.asked_seconds(departure) or 0) >= evidence.silence_seconds
    return is_long and bool(left or not departure.may_be_busy)


def _doubt_about(name: str, at: datetime, evidence: Evidence) -> str | None:
    if departure := evidence.departure(name, at):
        has_died, fact = evidence.fate(departure)
        return fact if _is_overdue(departure, evidence) and not has_died else None
    worker = evidence.by_name.get(name)
    if worker and worker.report and came_back_after(worker, at):
        is_long = (worker.report.uptime_seconds or 0) >= evidence.silence_seconds
        return "has restarted or reconnected since" if is_long else None
    return None


def find_likely_orphans(
    judged: Iterable[tuple[Unacked, Verdict]], evidence: Evidence, timeout_seconds: float
) -> Iterator[Finding]:
    groups: dict[str, list[dict[str, str]]] = defaultdict(list)
    doubts = {}
    for entry, (state, _, name) in judged:
        if state != UnackedState.UNKNOWN or not (name and entry.header):
            continue
        if doubt := _doubt_about(name, datetime.fromtimestamp(entry.taken_at, UTC), evidence):
            doubts[name] = doubt
            groups[name].append(
                {"tag": entry.tag, "task_id": entry.header.task_id, "task_name": entry.header.task_name}
            )
    for name, tasks in groups.items():
        names = commonest(task["task_name"] for task in tasks)
        yield Finding(
            kind="orphaned_messages",
            severity="warning",
            worker=name,
            summary=(
                f"{counted(len(tasks), 'message')} ({some_of(names)}) may be orphaned: {name} {doubts[name]}. "
                f"Redis delivers nothing again before the visibility timeout of {duration(timeout_seconds)} is over."
            ),
            evidence={"unknown": len(tasks), "tasks": tasks[:LISTED]},
            fixes=[
                Fix(
                    title="Check that its process is gone, then restore them with force",
                    cost="If the process still lives, they may run twice.",
                    first_aid=True,
                    action="restore_unknown",
                ),
                _GRACE,
            ],
            will_not_help=["Starting another worker: these messages are in no queue."],
            key=f"orphaned_messages:unproven:{name}",
        )


def find_stranded_runs(runs: Iterable[LeftRun], evidence: Evidence) -> Iterator[Finding]:
    groups: dict[str, list[LeftRun]] = defaultdict(list)
    doubts = {}
    for run in runs:
        if run.task_id not in evidence.listed and (
            doubt := _doubt_about(run.worker, run.last_event_at, evidence)
        ):
            doubts[run.worker] = doubt
            groups[run.worker].append(run)
    for name, own in groups.items():
        names = commonest(run.task_name or "unnamed" for run in own)
        yield Finding(
            kind="stranded_runs",
            severity="warning",
            worker=name,
            summary=f"{counted(len(own), 'run')} ({some_of(names)}) started and never ended: {name} {doubts[name]}.",
            evidence={
                "started": len(own),
                "tasks": [{"task_id": run.task_id, "task_name": run.task_name} for run in own[:LISTED]],
            },
            fixes=[
                Fix(
                    title="If its process is gone, see what each task had done, and cancel its run or send it again",
                    cost="If the process still lives, a task that is sent again runs twice.",
                    first_aid=True,
                ),
                _GRACE,
                Fix(
                    title="Have the broker keep each task until it ends",
                    setting="task_acks_late = True",
                    cost="A task that is cut short runs again from its beginning, so it must be safe to repeat.",
                ),
            ],
        )
