"""Pausing and resuming a queue."""

from collections.abc import Collection, Mapping
from contextlib import suppress

from pydantic import BaseModel, Field

from queuescope.api.features.audit.log import record_audit
from queuescope.api.features.held.counting import count_held_by
from queuescope.api.features.workers.asking import ask_workers
from queuescope.api.web.context import Call, Context
from queuescope.shared.base.errors import BrokerUnavailable, NotFound
from queuescope.shared.queues.pauses import Pauses, Reports, consumers_of
from queuescope.shared.workers.holdings import look_at_workers
from queuescope.shared.workers.replies import bindings_of
from queuescope.shared.workers.reports import ConsumedQueue, load_workers
from queuescope.shared.workers.topology import adopt_topology


class Holding(BaseModel):
    """A worker's tasks from the queue. A count is null when its reply was missing or unreadable."""

    worker: str
    running: int | None
    reserved: int | None
    delayed: int | None


class PauseResult(BaseModel):
    queue: str
    paused: bool
    changed: bool = Field(description="False when the queue was already in that state.")
    workers: list[str] = Field(description="Those seen to have stopped, or to consume again.")
    unconfirmed: list[str] = Field(description="Told, but not seen to obey. The sampler keeps trying.")
    still_held: int | None = Field(description="Taken from the queue and not started. They will still run.")
    holdings: list[Holding]
    reason: str | None = Field(description="Why still_held is null.")


async def pause_queue(call: Call, name: str) -> PauseResult:
    context = call.context
    pauses = Pauses(context.database, context.broker)
    poll = await ask_workers(context)
    consumers = consumers_of(name, {**await _last_reports(context), **poll.reports})
    if not consumers:
        await _require_known(context, name)
    async with pauses.locked(name) as record:
        if changed := await record.begin(call.username):
            await record_audit(
                record.connection, call.username, "pause", name, {"workers": sorted(consumers)}
            )
        before = {
            each.worker: each.declaration for each in await record.stopped() if each.worker in poll.reports
        }
    context.forget_readings()
    told = before | consumers
    stopped: set[str] = set()
    # The pause is stored, so the sampler finishes what an outage interrupts.
    with suppress(BrokerUnavailable):
        await pauses.stop(name, consumers)
        stopped = await pauses.confirm(name, told.keys() & poll.reports.keys(), consuming=False)
    return await _result(context, name, told, stopped, paused=True, changed=changed)


async def resume_queue(call: Call, name: str) -> PauseResult:
    context = call.context
    pauses = Pauses(context.database, context.broker)
    await ask_workers(context)
    async with pauses.locked(name) as record:
        told = {each.worker: each.declaration for each in await record.stopped()}
        if changed := await record.end():
            await record_audit(record.connection, call.username, "resume", name, {"workers": list(told)})
    if not changed:
        await _require_known(context, name)
    context.forget_readings()
    started: set[str] = set()
    with suppress(BrokerUnavailable):
        started, replaced = await pauses.restart(name, told)
        told = {worker: declared for worker, declared in told.items() if worker not in replaced}
    return await _result(context, name, told, started, paused=False, changed=changed)


async def _last_reports(context: Context) -> Reports:
    """A busy solo worker cannot answer, but it reads its commands when its task ends."""
    workers = await load_workers(context.database, context.settings.worker_silence_seconds)
    return {worker.name: worker.report for worker in workers if worker.report and not worker.said_goodbye}


async def _require_known(context: Context, name: str) -> None:
    if all(queue.name != name for queue in (await context.queues.read()).queues):
        raise NotFound(f"No queue is called {name!r}.")


async def _result(
    context: Context,
    queue: str,
    told: Mapping[str, ConsumedQueue],
    confirmed: Collection[str],
    *,
    paused: bool,
    changed: bool,
) -> PauseResult:
    broker = context.broker
    # A stopped worker no longer lists the queue, so it cannot say which of its tasks came from there.
    bindings = {*(await adopt_topology(context.database, broker)).bindings, *bindings_of(told.values())}
    holdings: list[Holding] = []
    try:
        poll = await look_at_workers(context.database, broker, bindings)
        holdings = [_holding(name, queue, poll.reports) for name in sorted(told)]
        # A stopped worker is no consumer, so the broker would not show that it failed to answer.
        all_heard = broker.unacked or all(None not in (each.reserved, each.delayed) for each in holdings)
        still_held = await count_held_by(poll, context, queue, bindings) if all_heard else None
        reason = "A worker did not say what it holds." if still_held is None else None
    except BrokerUnavailable as error:
        still_held, reason = None, str(error)
    return PauseResult(
        queue=queue,
        paused=paused,
        changed=changed,
        workers=sorted(confirmed),
        unconfirmed=sorted(told.keys() - confirmed),
        still_held=still_held,
        holdings=holdings,
        reason=reason,
    )


def _holding(name: str, queue: str, reports: Reports) -> Holding:
    def count(part: str) -> int | None:
        by_queue = reports[name].count_by_queue(part) if name in reports else None
        return None if by_queue is None or None in by_queue else by_queue[queue]

    return Holding(
        worker=name, running=count("running"), reserved=count("reserved"), delayed=count("delayed")
    )
