"""What workers hold: unacknowledged messages, restoring them, and tasks that wait for an ETA."""

from collections import Counter
from datetime import datetime
from typing import Annotated, NamedTuple

from pydantic import BaseModel, Field, StringConstraints

from queuescope.api.features.held.reading import HeldMessage, HeldReading, held_reading
from queuescope.api.features.held.restore import Restoration, restore_messages
from queuescope.api.features.held.runs import HeldRun, find_held_runs
from queuescope.api.web.context import Call
from queuescope.api.web.endpoints import Endpoints
from queuescope.api.web.inputs import AnySpelling, Input, PageQuery
from queuescope.api.web.roles import Role
from queuescope.shared.base.clock import now
from queuescope.shared.base.errors import Conflict
from queuescope.shared.brokers.redis.broker import RedisBroker
from queuescope.shared.held.state import HeldState, eta_beyond_visibility_timeout, redelivery_at
from queuescope.shared.protocol.messages import LATEST_EPOCH_SECONDS, moment
from queuescope.shared.queues.listing import NO_POLL

routes = Endpoints()
_REDIS_ONLY = (
    "Only Redis shows unacknowledged messages. RabbitMQ requeues them itself when a worker disconnects."
)


class HeldQuery(PageQuery):
    limit: Annotated[int, Field(ge=1, le=1000)] = 500
    queue: str | None = None


class UnackedQuery(HeldQuery):
    state: Annotated[HeldState | None, AnySpelling] = None


class UnackedEntry(BaseModel):
    tag: str
    task_id: str | None
    task_name: str | None
    queue: str | None
    age_seconds: float = Field(description="Since a worker took it.")
    eta: datetime | None
    run_status: str | None
    worker: str | None
    state: HeldState
    reason: str
    redelivery_at: datetime | None = Field(description="The earliest time at which kombu puts it back.")
    redelivery_overdue: bool = Field(description="Redelivery happens only while some worker runs.")
    eta_beyond_visibility_timeout: bool = Field(description="It will be delivered again before its ETA.")


class UnackedPage(BaseModel):
    supported: bool
    reason: str | None = None
    visibility_timeout_seconds: float | None = None
    total: int | None = None
    states: dict[HeldState, int] = Field({}, description="Counted before the `state` filter.")
    entries: list[UnackedEntry] = []


class RestoreRequest(Input):
    tags: Annotated[
        list[Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=255)]],
        Field(min_length=1, max_length=1000),
    ]
    force: bool = Field(False, description="Also restores held and unknown messages, which may run twice.")


class DelayedTask(BaseModel):
    task_id: str
    task_name: str
    queue: str | None
    worker: str | None
    eta: datetime
    due_in_seconds: float
    eta_beyond_visibility_timeout: bool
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


@routes.get("/api/queues/unacked", role=Role.VIEWER)
async def list_unacked(call: Call, query: UnackedQuery) -> UnackedPage:
    """Messages that workers took from Redis and have not acknowledged, oldest first."""
    if not isinstance(call.context.broker, RedisBroker):
        return UnackedPage(supported=False, reason=_REDIS_ONLY)
    reading = await held_reading(call.context).get(call.max_age_seconds)
    timeout = reading.visibility_timeout_seconds
    assert reading.messages is not None and timeout is not None
    messages = [message for message in reading.messages if query.queue in (None, message.queue)]
    counts = Counter(message.verdict.state for message in messages)
    messages = [message for message in messages if query.state in (None, message.verdict.state)]
    page = messages[query.offset : query.offset + query.limit]
    runs = await find_held_runs(
        call.context.database, (m.entry.header.task_id for m in page if m.entry.header)
    )
    return UnackedPage(
        supported=True,
        visibility_timeout_seconds=timeout,
        total=len(messages),
        states={state: counts[state] for state in HeldState},
        entries=[_unacked_entry(message, runs, timeout) for message in page],
    )


def _unacked_entry(message: HeldMessage, runs: dict[str, HeldRun], timeout_seconds: float) -> UnackedEntry:
    entry, header, seconds = message.entry, message.entry.header, now().timestamp()
    run = runs.get(header.task_id) if header else None
    due = redelivery_at(entry, timeout_seconds)
    return UnackedEntry(
        tag=entry.tag,
        task_id=header.task_id if header else None,
        task_name=header.task_name if header else None,
        queue=message.queue,
        age_seconds=round(max(seconds - entry.taken_at, 0), 3),
        eta=moment(header.eta) if header else None,
        run_status=run.status if run else None,
        **message.verdict._asdict(),
        redelivery_at=moment(due) if due < LATEST_EPOCH_SECONDS else None,
        redelivery_overdue=due < seconds,
        eta_beyond_visibility_timeout=eta_beyond_visibility_timeout(entry, timeout_seconds),
    )


@routes.post("/api/queues/unacked/restore", role=Role.OPERATOR)
async def restore_unacked(call: Call, body: RestoreRequest) -> Restoration:
    """Asks the workers again, then puts each message at the front of its queue. A task may run twice."""
    broker = call.context.broker
    if not isinstance(broker, RedisBroker):
        raise Conflict(_REDIS_ONLY)
    return await restore_messages(call, broker, dict.fromkeys(body.tags), force=body.force)


@routes.get("/api/delayed", role=Role.VIEWER)
async def list_delayed(call: Call, query: HeldQuery) -> DelayedPage:
    """Tasks that workers hold for an ETA, soonest first."""
    context = call.context
    if not context.broker.reaches_workers:
        reason = f"Workers cannot be asked over the {context.broker.transport} transport."
        return DelayedPage(supported=False, reason=reason)
    reading = await held_reading(context).get(call.max_age_seconds)
    if reading.messages is None and reading.evidence.polling_since is None:
        return DelayedPage(reason=NO_POLL)
    asked_at = now()
    tasks = [task for task in _delayed(reading) if task.eta > asked_at and query.queue in (None, task.queue)]
    tasks.sort(key=lambda task: (task.eta, task.task_id))
    page = tasks[query.offset : query.offset + query.limit]
    runs = await find_held_runs(context.database, (task.task_id for task in page))
    return DelayedPage(
        reason=_why_incomplete(reading),
        visibility_timeout_seconds=reading.visibility_timeout_seconds,
        total=len(tasks),
        tasks=[
            DelayedTask(
                **task._asdict(),
                due_in_seconds=round((task.eta - asked_at).total_seconds(), 3),
                run_status=run.status if (run := runs.get(task.task_id)) else None,
                cancel_requested_at=run.cancel_requested_at if run else None,
            )
            for task in page
        ],
    )


def _delayed(reading: HeldReading) -> list[_Delayed]:
    timeout = reading.visibility_timeout_seconds
    if reading.messages is None or timeout is None:
        return [
            _Delayed(task.eta, task.task_id, task.task_name, task.queue, name)
            for name, report in reading.evidence.reports.items()
            for task in report.delayed or ()
            if task.eta
        ]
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
        if (header := entry.header) and (eta := moment(header.eta))
    ]


def _why_incomplete(reading: HeldReading) -> str | None:
    if reading.messages is not None:
        return None
    evidence = reading.evidence
    listing = {name for name, report in evidence.reports.items() if report.delayed is not None}
    unheard = [
        worker.name
        for worker in evidence.workers
        if worker.name not in listing and worker.is_online(evidence.silence_seconds)
    ]
    return f"These workers did not list their delayed tasks: {', '.join(unheard)}." if unheard else None
