"""Growing and shrinking a worker's pool, as first aid for tasks that it already holds."""

import asyncio
import time
from contextlib import suppress
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from queuescope.api.features.audit.log import record_audit
from queuescope.api.features.workers.asking import answering_worker, ask_worker
from queuescope.api.web.context import Call, Context
from queuescope.api.web.inputs import Input
from queuescope.shared.base.errors import BrokerUnavailable, Conflict
from queuescope.shared.base.masking import displayable
from queuescope.shared.brokers.ports.capability import require
from queuescope.shared.brokers.ports.control import Command

# A prefork pool starts its new processes on a 5 s timer.
_SETTLE_SECONDS = 8
_FIXED_POOLS = ("solo", "thread")


class PoolRequest(Input):
    by: Annotated[int, Field(ge=1, le=64, description="Slots. On prefork each is a process.")] = 1


class PoolChange(BaseModel):
    worker: str
    requested: int
    concurrency_before: int
    concurrency: int | None = Field(description="As the worker reported it afterwards.")
    reason: str | None = Field(description="Why the pool did not change by as much as was requested.")


async def grow_pool(call: Call, name: str, request: PoolRequest) -> PoolChange:
    size, _ = await _resizable_pool(call.context, name)
    return await _resize(call, name, "pool_grow", size, requested=request.by, slots=request.by)


async def shrink_pool(call: Call, name: str, request: PoolRequest) -> PoolChange:
    size, running = await _resizable_pool(call.context, name)
    if running >= size:
        raise Conflict(f"Every slot of {name} is busy, and only idle ones can be removed.")
    if size == 1:
        raise Conflict(f"{name} has one slot left. To stop it taking tasks, pause its queues.")
    # Asked for more than are idle, Celery removes some, fails, and leaves its prefetch window as it was.
    slots = min(request.by, size - max(running, 1))
    return await _resize(call, name, "pool_shrink", size, requested=request.by, slots=slots)


async def _resizable_pool(context: Context, name: str) -> tuple[int, int]:
    """Its size, and how many tasks run in it."""
    report = await answering_worker(context, name)
    if report.pool in _FIXED_POOLS:
        raise Conflict(f"{name} has a {report.pool} pool, which Celery cannot resize. Start another worker.")
    if report.autoscale_max is not None:
        raise Conflict(f"{name} runs with --autoscale, which sizes its pool.")
    assert report.concurrency is not None
    return report.concurrency, len(report.running or ())


async def _resize(
    call: Call,
    name: str,
    method: Literal["pool_grow", "pool_shrink"],
    size: int,
    *,
    requested: int,
    slots: int,
) -> PoolChange:
    broker = call.context.broker
    wanted = size + slots if method == "pool_grow" else size - slots
    reply = (await require(broker.control).ask(Command(method, {"n": slots}, [name]))).by_worker.get(name)
    error = displayable(str(reply["error"]), 300) if isinstance(reply, dict) and "error" in reply else None
    after = await _settled_size(call.context, name, wanted, 1 if error else _SETTLE_SECONDS)
    if error and after == size:
        raise Conflict(f"{name} refused: {error}")
    if after == wanted:
        reason = "The other slots are busy, or are its last." if slots < requested else None
    elif reply is None:
        reason = "The worker did not answer. It may still carry out the command."
    else:
        reason = error or "The worker accepted the command, but has not reported the new size."
    change = PoolChange(
        worker=name, requested=requested, concurrency_before=size, concurrency=after, reason=reason
    )
    await record_audit(
        call.context.database, call.username, method, name, change.model_dump(exclude={"worker"})
    )
    return change


async def _settled_size(context: Context, name: str, wanted: int, patience_seconds: float) -> int | None:
    ends = time.monotonic() + patience_seconds
    # The command is out, so an outage now must not keep it from the audit log.
    with suppress(BrokerUnavailable):
        while (size := (await ask_worker(context, name)).concurrency) != wanted and time.monotonic() < ends:
            await asyncio.sleep(0.25)
        return size
    return None
