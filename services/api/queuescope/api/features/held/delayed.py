"""The list of tasks that workers hold for an ETA."""

from datetime import datetime
from typing import NamedTuple

from pydantic import BaseModel, Field

from queuescope.api.features.held.reading import HeldReading, held_reading
from queuescope.api.features.held.runs import find_held_runs
from queuescope.api.features.held.unacked import HeldQuery
from queuescope.api.web.context import Call
from queuescope.shared.base.clock import now
from queuescope.shared.brokers.ports.capability import Unsupported
from queuescope.shared.held.state import eta_beyond_visibility_timeout
from queuescope.shared.protocol.messages import moment
from queuescope.shared.queues.listing import NO_POLL
from queuescope.shared.workers.plugin import why_unable
from queuescope.shared.workers.receipts import list_recorded_delayed
from queuescope.shared.workers.reports import Worker, WorkerReport


class DelayedTask(BaseModel):
    task_id: str
    task_name: str
    queue: str | None
    worker: str | None
    eta: datetime
    due_in_seconds: float
    eta_beyond_visibility_timeout: bool
    cannot_run_now: str | None = Field(description="Why not, where its worker is known to be unable.")
    run_status: str | None
    cancel_requested_at: datetime | None


class DelayedPage(BaseModel):
    supported: bool = True
    reason: str | None = Field(None, description="Why the list is unknown or may be incomplete.")
    visibility_timeout_seconds: float | None = None
    total: int | None = None
    tasks: list[DelayedTask] = []


class _Delayed(NamedTuple):
    eta: datetime
    task_id: str
    task_name: str
    queue: str | None
    worker: str | None
    eta_beyond_visibility_timeout: bool = False


async def list_delayed(call: Call, query: HeldQuery) -> DelayedPage:
    context = call.context
    if isinstance(context.broker.control, Unsupported):
        return DelayedPage(supported=False, reason=context.broker.control.reason)
    reading = await held_reading(context).get(call.max_age_seconds)
    if reading.messages is None and reading.evidence.polling_since is None:
        return DelayedPage(reason=NO_POLL)
    asked_at = now()
    tasks = [task for task in _delayed(reading) if task.eta > asked_at and query.queue in (None, task.queue)]
    unlisted = _unlisted(reading)
    recorded = await list_recorded_delayed(
        context.database, unlisted, query.queue, query.offset + query.limit
    )
    total = len(tasks) + (recorded[0]["total"] if recorded else 0)
    tasks += [_Delayed(r["eta"], r["task_id"], r["task_name"], r["queue"], r["worker"]) for r in recorded]
    tasks.sort(key=lambda task: (task.eta, task.task_id))
    page = tasks[query.offset : query.offset + query.limit]
    runs = await find_held_runs(context.database, (task.task_id for task in page))
    return DelayedPage(
        reason=_why_incomplete(reading),
        visibility_timeout_seconds=reading.visibility_timeout_seconds,
        total=total,
        tasks=[
            DelayedTask(
                **task._asdict(),
                due_in_seconds=round((task.eta - asked_at).total_seconds(), 3),
                cannot_run_now=_why_not_now(task.worker, reading),
                run_status=run.status if (run := runs.get(task.task_id)) else None,
                cancel_requested_at=run.cancel_requested_at if run else None,
            )
            for task in page
        ],
    )


def _why_not_now(name: str | None, reading: HeldReading) -> str | None:
    report = reading.evidence.reports.get(name or "")
    return why_unable(name, report, "run_now") if name and report else None


def _delayed(reading: HeldReading) -> list[_Delayed]:
    timeout = reading.visibility_timeout_seconds
    if reading.messages is None or timeout is None:
        return [
            _Delayed(task.eta, task.task_id, task.task_name, task.queue, name)
            for name, report in reading.evidence.reports.items()
            for task in report.delayed or ()
            if task.eta
        ]
    # Run now leaves the ETA in the message.
    due = {
        task.task_id
        for report in reading.evidence.reports.values()
        if report.plugin
        for task in (*(report.running or ()), *(report.reserved or ()), *report.limited)
        if task.eta and task.eta > now()
    }
    return [
        _Delayed(
            eta,
            header.task_id,
            header.task_name,
            queue,
            verdict.worker,
            eta_beyond_visibility_timeout(entry, timeout),
        )
        for entry, queue, verdict in reading.messages
        if (header := entry.header) and (eta := moment(header.eta)) and header.task_id not in due
    ]


def _unlisted(reading: HeldReading) -> list[Worker]:
    """The workers whose ETA tasks only their runs can show."""
    if reading.messages is not None:
        return []
    evidence = reading.evidence
    return [evidence.by_name[name] for name, report in evidence.reports.items() if report.delayed is None]


def _why_incomplete(reading: HeldReading) -> str | None:
    if reading.messages is not None:
        return None
    evidence = reading.evidence
    listing = {name for name, report in evidence.reports.items() if _is_listed(report)}
    unheard = [
        worker.name
        for worker in evidence.workers
        if worker.name not in listing and worker.is_online(evidence.silence_seconds)
    ]
    return f"These workers did not list their delayed tasks: {', '.join(unheard)}." if unheard else None


def _is_listed(report: WorkerReport) -> bool:
    """A group without a name stands for tasks that are counted, but have no run."""
    groups = report.delayed_groups
    return groups is not None and all(group.task_name for group in groups)
