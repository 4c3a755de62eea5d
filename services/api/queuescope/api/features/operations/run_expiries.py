"""Gives the messages of cancelled runs an expiry in the past, in one operation for each queue."""

import asyncio
import uuid
from collections import defaultdict
from contextlib import suppress

from asyncpg import Record

from queuescope.api.features.browsing.known_queues import known_queue
from queuescope.api.features.operations import runner
from queuescope.api.features.operations.cancel_models import Cancelled
from queuescope.api.features.operations.held_cancels import expire_held, revoke_unreached
from queuescope.api.features.operations.journal import Intent
from queuescope.api.features.operations.requests import WAIT_SECONDS
from queuescope.api.web.context import Call, Context
from queuescope.shared.base.errors import QueuescopeError
from queuescope.shared.base.resources import load_queries
from queuescope.shared.brokers.ports.capability import require
from queuescope.shared.brokers.ports.queues import Extent
from queuescope.shared.protocol.entries import Selector
from queuescope.shared.protocol.rewriting import past_expiry

# Stands for the queue of the runs whose events name none.
_UNKNOWN_QUEUE = ""
_ONLY_REVOKES = "Only a revoke stops those in {queue!r}, and a worker that starts later may miss it."
_HELD = (
    "What a worker has already taken gets only a revoke. If that worker stops, another that has not heard of "
    "the revoke may still run the task."
)

_queries = load_queries(__file__, "run_cancels")


async def foresee_expiries(context: Context, runs: list[Record]) -> list[str]:
    warnings = [_HELD] if not context.broker.unacked and any(run["is_received"] for run in runs) else []
    for queue in await _where_they_may_wait(context, runs):
        try:
            warnings += await require(context.broker.edit).foresee(queue)
        except QueuescopeError as refusal:
            warnings.append(f"{refusal} {_ONLY_REVOKES.format(queue=queue)}")
    return list(dict.fromkeys(warnings))


async def expire_messages(call: Call, runs: list[Record], answer: Cancelled, *, lists_all: bool) -> None:
    """Completes the answer. With `lists_all`, a queue in which none of them waits gets an operation too."""
    context, protected = call.context, set[str]()
    await _expire_unacked(context, runs, protected)
    waiting = await _where_they_may_wait(context, [run for run in runs if run["task_id"] not in protected])
    by_queue: dict[str, list[str]] = defaultdict(list)
    for run in runs:
        by_queue[run["queue"] or _UNKNOWN_QUEUE].append(run["task_id"])

    async def operate(queue: str) -> "asyncio.Task[None] | None":
        task_ids = list(dict.fromkeys([*by_queue.get(queue, ()), *waiting.get(queue, ())]))
        try:
            operation_id, attempt = await runner.start(
                context, await _intent(call, queue, task_ids, queue in waiting)
            )
        except QueuescopeError as refusal:
            answer.warnings.append(f"{refusal} {_ONLY_REVOKES.format(queue=queue)}")
            await revoke_unreached(context, task_ids, None)
            return None
        answer.operation_ids.append(operation_id)
        return attempt

    queues = sorted({*waiting, *(by_queue if lists_all else ())})
    if attempts := [each for each in await asyncio.gather(*map(operate, queues)) if each]:
        await asyncio.wait(attempts, timeout=WAIT_SECONDS)
    # Again, for what workers took meanwhile.
    await _expire_unacked(context, runs, protected)
    [(is_running, errors, rewritten)] = await context.database.fetch(
        _queries["outcome"], answer.operation_ids
    )
    answer.operation_id = next(iter(answer.operation_ids), None)
    answer.best_effort = None if is_running else len(runs) - len(protected.union(rewritten))
    answer.warnings += errors
    if is_running:
        answer.warnings.append("Their messages are still being cancelled. Operations shows the progress.")


async def _where_they_may_wait(context: Context, runs: list[Record]) -> dict[str, list[str]]:
    waiting: dict[str, list[str]] = defaultdict(list)
    homeless = []
    for run in runs:
        if run["status"] == "started":
            continue
        if run["queue"]:
            # Even one that was received, since its worker may have died.
            waiting[run["queue"]].append(run["task_id"])
        elif context.broker.unacked or not run["is_received"]:
            homeless.append(run["task_id"])
    for state in (await context.queues.read()).queues if homeless else ():
        if state.depth:
            waiting[state.name] += homeless
    return dict(waiting)


async def _intent(call: Call, queue: str, task_ids: list[str], may_wait: bool) -> Intent:
    extent = Extent(0)
    if may_wait:
        extent = await require(call.context.broker.edit).measure(await known_queue(call.context, queue))
    return Intent(
        kind="cancel",
        scope="runs",
        queue=queue,
        task_ids=task_ids,
        list_keys=extent.list_keys,
        username=call.username,
        total=extent.total,
    )


async def _expire_unacked(context: Context, runs: list[Record], protected: set[str]) -> None:
    if context.broker.unacked:
        selector, expiry = Selector(task_ids=[run["task_id"] for run in runs]), past_expiry(str(uuid.uuid4()))
        with suppress(QueuescopeError):  # the cancel stands, and the answer counts it as best effort
            protected.update(await expire_held(context, selector, expiry, revoke=False))
