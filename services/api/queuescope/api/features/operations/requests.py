"""Checks a request to change a queue, then previews it or starts it and waits a while for the result."""

import asyncio
import time

from queuescope.api.features.browsing.models import MessageFilter
from queuescope.api.features.browsing.redis_lists import read_lengths
from queuescope.api.features.held.counting import unacked_from
from queuescope.api.features.operations import runner
from queuescope.api.features.operations.journal import QUERIES, Plan, Scope
from queuescope.api.features.operations.models import BulkAction, Operation, Preview, Removal
from queuescope.api.features.operations.previews import preview
from queuescope.api.features.operations.reports import describe, find_operation, read_operation
from queuescope.api.web.context import Call, Context
from queuescope.shared.base.errors import BrokerUnavailable, Conflict, InvalidInput, NotFound
from queuescope.shared.brokers.rabbitmq.broker import RabbitBroker
from queuescope.shared.brokers.redis.broker import RedisBroker
from queuescope.shared.protocol.messages import label

WAIT_SECONDS = 10


async def act_on_one(call: Call, queue: str, action: BulkAction) -> Operation:
    context = call.context
    plan = await plan_action(call, queue, action, "message")
    answer = await _answer(context, plan, action.dry_run)
    if answer.state == "running" or answer.affected or (action.dry_run and answer.matched):
        return answer
    await context.database.execute(QUERIES["forget"], answer.operation_id)
    if answer.error and answer.error not in (runner.TAKEN_FIRST, runner.NOT_WAITING):
        raise Conflict(answer.error)
    task_id, selector = label((action.task_ids or [""])[0]), plan.selector(context)
    held = (await unacked_from(context, queue)).values()
    if answer.matched or any(selector.admits(header.task_id, header.task_name) for header in held):
        raise Conflict(f"A worker has already taken the task {task_id!r}. Cancel it instead.")
    raise NotFound(f"No message of the task {task_id!r} waits in {queue!r}.")


async def act_on_matching(call: Call, queue: str, action: BulkAction) -> Operation:
    return await _answer(call.context, await plan_action(call, queue, action, "matching"), action.dry_run)


async def purge(call: Call, queue: str, removal: Removal) -> Operation:
    context, broker = call.context, call.context.broker
    lengths: dict[str, int] = {}
    if isinstance(broker, RedisBroker):
        lengths = await read_lengths(context, broker, queue)
        total = sum(lengths.values())
    else:
        total = await _existing_depth(context, queue)
        if not (isinstance(broker, RabbitBroker) or removal.permanent):
            raise Conflict(
                f"The {broker.transport} transport has no trash. Purge with permanent set; there is no undo."
            )
    plan = Plan(
        kind="purge",
        scope="queue",
        queue=queue,
        permanent=removal.permanent,
        list_keys=list(lengths),
        username=call.username,
        total=total,
    )
    answer = await _answer(context, plan, removal.dry_run)
    if answer.state == "failed" and not answer.affected:
        raise BrokerUnavailable(answer.error or "")
    return answer


async def undo(call: Call, operation_id: str, options: Preview) -> Operation:
    context = call.context
    row = await find_operation(context, operation_id)
    if not (original := describe(context, row)).can_undo:
        raise Conflict(f"The operation {row['id']} cannot be undone: {_why_no_undo(original)}.")
    if bool(row["list_keys"]) != isinstance(context.broker, RedisBroker):
        raise Conflict("These messages came from another kind of broker than the one in use now.")
    await (context.broker.ping() if row["list_keys"] else _existing_depth(context, row["queue"]))
    plan = Plan(
        kind="undo",
        scope="queue",
        queue=row["queue"],
        list_keys=row["list_keys"],
        undo_of=row["id"],
        username=call.username,
        total=row["in_trash"],
    )
    answer = await _answer(context, plan, options.dry_run)
    if answer.state == "failed" and not answer.affected:
        raise Conflict(answer.error)
    return answer


async def plan_action(call: Call, queue: str, action: BulkAction, scope: Scope) -> Plan:
    context, broker = call.context, _redis(call.context)
    lengths = await read_lengths(context, broker, queue)
    if action.target:
        await _check_target(context, queue, action.target)
    wanted = action.filter or MessageFilter()
    return Plan(
        kind=action.action.value,
        scope=scope,
        queue=queue,
        target=action.target or None,
        task_name=wanted.task_name or None,
        q=wanted.q or None,
        task_ids=action.task_ids,
        permanent=action.permanent,
        list_keys=list(lengths),
        username=call.username,
        total=sum(lengths.values()),
    )


async def _answer(context: Context, plan: Plan, dry_run: bool) -> Operation:
    if dry_run:
        return await preview(context, plan)
    ends = time.monotonic() + WAIT_SECONDS
    operation_id, attempt = await runner.start(context, plan)
    await asyncio.wait([attempt], timeout=ends - time.monotonic())
    # After an interruption another attempt goes on, here or on another replica.
    while (
        answer := await read_operation(context, operation_id)
    ).state == "running" and time.monotonic() < ends:
        await asyncio.sleep(0.2)
    return answer


def _redis(context: Context) -> RedisBroker:
    if not isinstance(context.broker, RedisBroker):
        raise Conflict(
            f"Only Redis can change chosen messages in a queue, and this broker is {context.broker.transport}. "
            "Cancel the tasks, or purge the queue."
        )
    return context.broker


async def _existing_depth(context: Context, queue: str) -> int:
    depth = (await context.broker.depths([queue]))[queue]
    if depth.exists is False:
        raise NotFound(f"The queue {queue!r} does not exist on the broker.")
    if depth.ready is None:
        raise Conflict(depth.reason)
    return depth.ready


async def _check_target(context: Context, queue: str, target: str) -> None:
    if target == queue:
        raise InvalidInput(f"The messages are in {queue!r} already.")
    known = {state.name: state for state in (await context.queues.read()).queues}
    if target not in known:
        raise InvalidInput(
            f"The target {label(target)!r} is not a known queue, so no worker may ever read it."
        )
    if known[target].depth is None:
        raise Conflict(f"The target {target!r} cannot be used. {known[target].reason}")


def _why_no_undo(operation: Operation) -> str:
    reasons = {
        "only a delete or a purge can": operation.kind not in ("delete", "purge"),
        "it is still running": operation.state == "running",
        f"it was undone already, by {operation.undone_by}": operation.undone_by,
        "it was permanent": operation.permanent,
        "it removed nothing": not operation.affected,
    }
    return next((reason for reason, holds in reasons.items() if holds), "its trash has expired")
