"""Cancels the tasks that workers have taken from the broker and not yet acknowledged."""

from collections.abc import AsyncIterator

from queuescope.api.features.browsing.recorded import selects_run
from queuescope.api.features.held.counting import unacked_from
from queuescope.api.web.context import Context
from queuescope.shared.base.resources import load_queries
from queuescope.shared.brokers.ports.capability import require
from queuescope.shared.brokers.ports.unacked import Rewrite
from queuescope.shared.protocol.entries import Selector
from queuescope.shared.protocol.rewriting import past_expiry
from queuescope.shared.runs.writes import request_cancels
from queuescope.shared.workers.holdings import look_at_workers
from queuescope.shared.workers.revokes import send_revokes
from queuescope.shared.workers.topology import adopt_topology

_queries = load_queries(__file__, "held_cancels")


async def expire_held(
    context: Context,
    selector: Selector,
    expiry: str,
    queue: str | None = None,
    *,
    revoke: bool = True,
) -> set[str]:
    """Returns the ids that it rewrote.

    The worker's own copy is stopped by a revoke. The stored copy, which returns to the queue when that worker
    stops, gets the expiry.
    """
    rewritten: set[str] = set()
    async for task_ids, rewrites in _plan_expiries(context, selector, expiry, queue):
        if revoke:
            # First, because a repeat after a crash skips what is rewritten.
            await revoke_tasks(context, task_ids)
        replaced = await require(context.broker.unacked).rewrite(rewrites)
        rewritten.update(task_id for task_id, done in zip(task_ids, replaced, strict=True) if done)
    return rewritten


async def find_held(context: Context, selector: Selector, queue: str) -> set[str]:
    """The ids that `expire_held` would rewrite."""
    batches = _plan_expiries(context, selector, past_expiry("preview"), queue)
    return {task_id async for task_ids, _ in batches for task_id in task_ids}


async def find_received(context: Context, selector: Selector, queue: str) -> list[str]:
    """Where the broker does not show what workers hold: the tasks that they have and not yet started.

    The recorded runs alone would miss those whose worker or producer sends no events.
    """
    database, broker = context.database, context.broker
    poll = await look_at_workers(database, broker, (await adopt_topology(database, broker)).bindings)
    listed = {
        task.task_id: task.task_name
        for report in poll.reports.values()
        for task in report.taken
        if task.queue == queue
    }
    rows = await database.fetch(_queries["received"], queue, list(listed), list(listed.values()))
    running = poll.running_ids
    return [row["task_id"] for row in rows if row["task_id"] not in running and selects_run(selector, row)]


async def revoke_tasks(context: Context, task_ids: list[str]) -> None:
    await request_cancels(context.database, task_ids)
    await send_revokes(context.broker, task_ids)


async def revoke_unreached(context: Context, task_ids: list[str], operation_id: str | None) -> None:
    await revoke_tasks(
        context, await context.database.fetchval(_queries["unreached"], task_ids, operation_id)
    )


async def count_with_workers(context: Context, task_ids: list[str], queue: str, operation_id: str) -> int:
    return int(await context.database.fetchval(_queries["count_with_workers"], task_ids, queue, operation_id))


async def _plan_expiries(
    context: Context, selector: Selector, expiry: str, queue: str | None
) -> AsyncIterator[tuple[list[str], list[Rewrite]]]:
    headers = await unacked_from(context, queue)
    tags = [tag for tag, header in headers.items() if selector.admits(header.task_id, header.task_name)]
    async for rewrites in require(context.broker.unacked).plan_expiries(tags, selector, expiry):
        yield [headers[rewrite.tag].task_id for rewrite in rewrites], rewrites
