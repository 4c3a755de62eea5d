"""The list of tasks that workers hold for an ETA."""

from datetime import UTC, datetime
from typing import NamedTuple

from pydantic import BaseModel, Field

from queuescope.api.features.held.reading import HeldReading, held_reading
from queuescope.api.features.held.runs import find_held_runs
from queuescope.api.features.held.unacked import HeldQuery
from queuescope.api.web.context import Call
from queuescope.shared.base.clock import now
from queuescope.shared.base.database import Database
from queuescope.shared.brokers.ports.capability import Unsupported
from queuescope.shared.held.state import Evidence, eta_beyond_visibility_timeout
from queuescope.shared.queues.listing import NO_POLL
from queuescope.shared.workers.plugin import why_unable
from queuescope.shared.workers.receipts import list_recorded_delayed
from queuescope.shared.workers.reports import WorkerReport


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
    if reading.entries is None and reading.evidence.polling_since is None:
        return DelayedPage(reason=NO_POLL)
    asked_at = now()
    find_page = _page_from_workers if reading.entries is None else _page_from_messages
    total, page = await find_page(context.database, reading, query, asked_at)
    runs = await find_held_runs(context.database, (task.task_id for task in page))
    return DelayedPage(
        reason=_why_incomplete(reading.evidence) if reading.entries is None else None,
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


async def _page_from_messages(
    database: Database, reading: HeldReading, query: HeldQuery, asked_at: datetime
) -> tuple[int, list[_Delayed]]:
    timeout, seconds = reading.visibility_timeout_seconds, asked_at.timestamp()
    assert reading.entries is not None and timeout is not None
    # Run now leaves the ETA in the message.
    hurried = {
        task.task_id
        for report in reading.evidence.reports.values()
        if report.plugin
        for task in (*(report.running or ()), *(report.reserved or ()), *report.limited)
        if task.eta and task.eta > asked_at
    }
    waiting = [
        (header.eta, header.task_id, header.task_name, entry)
        for entry in reading.entries
        if (header := entry.header)
        and header.eta
        and header.eta > seconds
        and header.task_id not in hurried
        and query.queue in (None, reading.queue_of(entry))
    ]
    page = sorted(waiting, key=lambda each: each[:2])[query.offset : query.offset + query.limit]
    judged = await reading.judge(database, [entry for *_, entry in page])
    return len(waiting), [
        _Delayed(
            datetime.fromtimestamp(eta, UTC),
            task_id,
            task_name,
            message.queue,
            message.verdict.worker,
            eta_beyond_visibility_timeout(entry, timeout),
        )
        for (eta, task_id, task_name, entry), message in zip(page, judged, strict=True)
    ]


async def _page_from_workers(
    database: Database, reading: HeldReading, query: HeldQuery, asked_at: datetime
) -> tuple[int, list[_Delayed]]:
    """From their lists, and from the runs of those that hold too many to list."""
    evidence, end = reading.evidence, query.offset + query.limit
    tasks = [
        _Delayed(task.eta, task.task_id, task.task_name, task.queue, name)
        for name, report in evidence.reports.items()
        for task in report.delayed or ()
        if task.eta and task.eta > asked_at and query.queue in (None, task.queue)
    ]
    unlisted = [evidence.by_name[name] for name, report in evidence.reports.items() if report.delayed is None]
    recorded = await list_recorded_delayed(database, unlisted, query.queue, end)
    total = len(tasks) + (recorded[0]["total"] if recorded else 0)
    tasks += [_Delayed(r["eta"], r["task_id"], r["task_name"], r["queue"], r["worker"]) for r in recorded]
    return total, sorted(tasks, key=lambda task: (task.eta, task.task_id))[query.offset : end]


def _why_incomplete(evidence: Evidence) -> str | None:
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
