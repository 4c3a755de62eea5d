"""Runs operations in the background, and takes over those whose replica has stopped."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext, suppress
from dataclasses import asdict

import structlog

from queuescope.api.features.audit.log import record_audit
from queuescope.api.features.operations.journal import LEASE_SECONDS, QUERIES, Intent, Job
from queuescope.api.features.operations.kinds import KINDS
from queuescope.api.features.operations.marking import mark_runs, mark_runs_meanwhile
from queuescope.api.web.context import Context, Kept
from queuescope.shared.base.errors import (
    BrokerUnavailable,
    Conflict,
    DatabaseUnavailable,
    QueuescopeError,
)
from queuescope.shared.base.masking import displayable
from queuescope.shared.base.service import in_background, repeat
from queuescope.shared.brokers.ports.journal import TakenOver

_TURN_SECONDS = 8
_RETRY_SECONDS = 2
_TAKE_OVER_SECONDS = 0.5

_log = structlog.get_logger()
_running: Kept[set[asyncio.Task[None]]] = Kept(lambda _: set())


async def start(context: Context, intent: Intent) -> tuple[str, "asyncio.Task[None]"]:
    """Waits a while for the queue, but never lines up: a purge must not strike long after it was asked for."""
    database = context.database
    ends = asyncio.get_running_loop().time() + _TURN_SECONDS
    while not (row := await database.fetchrow(QUERIES["begin"], *asdict(intent).values(), LEASE_SECONDS)):
        if asyncio.get_running_loop().time() > ends:
            holder = await database.fetchval(QUERIES["holder"], intent.queue)
            raise Conflict(
                f"The operation {holder} is still changing {intent.queue!r}. Try again when it is done."
            )
        await asyncio.sleep(0.05)
    return row["id"], spawn(Job.of(context, row))


@asynccontextmanager
async def running_operations(context: Context) -> AsyncIterator[None]:
    async def take_over() -> None:
        for row in await context.database.fetch(QUERIES["take_over"], LEASE_SECONDS):
            _log.info("operation_taken_over", operation_id=row["id"], attempt=row["attempt"])
            spawn(Job.of(context, row))

    try:
        async with in_background(repeat("take_over_operations", _TAKE_OVER_SECONDS, take_over)):
            yield
    finally:
        while pending := [task for task in _running(context) if task.cancel()]:
            await asyncio.wait(pending, timeout=2)


def spawn(job: Job) -> "asyncio.Task[None]":
    task = asyncio.create_task(_attempt(job))
    _running(job.context).add(task)
    task.add_done_callback(_running(job.context).discard)
    return task


async def _attempt(job: Job) -> None:
    trouble = None
    try:
        async with in_background(_keep_lease(job)):
            await _carry_out(job)
        return
    except Exception as raised:
        error: BaseException = raised
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, TakenOver):
            return
        expected = isinstance(error, QueuescopeError)
        trouble = (
            str(error) if expected else f"It met an unexpected {type(error).__name__}; see the API's log."
        )
        _log.error(
            "operation_interrupted", operation_id=job.id, error=trouble, exc_info=None if expected else error
        )
        if not expected and job.phase == "broker":
            # Retrying a fault of our own would hold the queue for ever.
            with suppress(DatabaseUnavailable, TakenOver):
                await job.give_up(trouble)
    finally:
        job.context.forget_readings()
        # Unless it is finished, the next attempt need not wait for the lease.
        with suppress(DatabaseUnavailable, TakenOver, TimeoutError):
            await asyncio.wait_for(job.write("hand_over", _RETRY_SECONDS if trouble else 0, trouble), 1)


async def _keep_lease(job: Job) -> None:
    while True:
        await asyncio.sleep(0.5)
        with suppress(DatabaseUnavailable):
            await job.renew()


async def _carry_out(job: Job) -> None:
    kind = KINDS[job.kind]
    if job.phase == "broker":
        async with in_background(mark_runs_meanwhile(job)):
            await kind.carry_out(job)
        await job.write("leave_broker", job.scanned, job.missed, job.total)
        job.phase = "runs"
        job.context.forget_readings()
    with suppress(BrokerUnavailable) if job.did_nothing else nullcontext():
        await kind.clean_up(job)
    still_held = await kind.count_left_with_workers(job)
    await mark_runs(job)
    await _finish(job, still_held)


async def _finish(job: Job, still_held: int | None) -> None:
    async with job.context.database.transaction() as connection:
        row = await connection.fetchrow(QUERIES["finish"], job.id, job.attempt, still_held)
        if not row:
            raise TakenOver
        own = KINDS[job.kind].audit_details(row)
        if (job.scope == "runs" and not own) or (row["error"] and not row["affected"]):
            return
        details = own or {
            "task_id": job.task_ids[0] if job.task_ids and job.scope == "message" else None,
            "task_name": job.task_name,
            "q": row["q"] and displayable(row["q"]),
            "moved_to": job.target,
            "undo_of": job.undo_of,
            "permanent": job.permanent or None,
            "messages": row["affected"] - row["skipped"],
            "lost": row["lost"] or None,
            "runs": row["runs_changed"],
            "held": row["held"],
        }
        details = {"operation_id": job.id} | details | {"error": row["error"]}
        action = job.kind + {"message": "_message", "matching": "_messages"}.get(job.scope, "")
        given = {name: value for name, value in details.items() if value is not None}
        await record_audit(connection, job.username, action, job.queue, given)
