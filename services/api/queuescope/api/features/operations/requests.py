"""Checks a request to change a queue, then previews it or starts it and waits a while for the result."""

import asyncio
import time

from queuescope.api.features.browsing.known_queues import check_name_length, known_queue
from queuescope.api.features.browsing.models import MessageFilter
from queuescope.api.features.held.counting import unacked_from
from queuescope.api.features.operations import runner
from queuescope.api.features.operations.journal import QUERIES, Intent, Scope
from queuescope.api.features.operations.kinds import KINDS
from queuescope.api.features.operations.kinds.editing import NOT_WAITING, TAKEN_FIRST
from queuescope.api.features.operations.models import BulkAction, Operation, Preview, Removal
from queuescope.api.features.operations.previews import preview
from queuescope.api.features.operations.reports import (
    check_against_broker,
    describe,
    find_operation,
    read_operation,
)
from queuescope.api.web.context import Call, Context
from queuescope.shared.base.errors import BrokerUnavailable, Conflict, InvalidInput, NotFound
from queuescope.shared.brokers.ports.capability import Unsupported, require
from queuescope.shared.brokers.ports.journal import QUEUE_IS_LOCKED
from queuescope.shared.brokers.ports.purge import FOREIGN_TRASH
from queuescope.shared.installation.copies import refuse_inherited
from queuescope.shared.protocol.messages import label

WAIT_SECONDS = 10
# `check_target` has just read the queues.
_TARGET_AGE_SECONDS = 2


async def act_on_one(call: Call, queue: str, action: BulkAction) -> Operation:
    context = call.context
    intent = await check_action(call, queue, action, "message")
    answer = await _answer(context, intent, action.dry_run)
    if (
        answer.state == "running"
        or answer.affected
        or (action.dry_run and (answer.matched or answer.unrecorded))
    ):
        return answer
    await context.database.execute(QUERIES["forget"], answer.operation_id)
    if answer.error and answer.error not in (TAKEN_FIRST, NOT_WAITING):
        raise Conflict(answer.error)
    task_id, selector = label((action.task_ids or [""])[0]), intent.selector(context)
    held = (await unacked_from(context, queue)).values() if context.broker.unacked else ()
    if answer.matched or any(selector.admits(header.task_id, header.task_name) for header in held):
        raise Conflict(f"A worker has already taken the task {task_id!r}. Cancel it instead.")
    raise NotFound(f"No message of the task {task_id!r} waits in {queue!r}.")


async def act_on_matching(call: Call, queue: str, action: BulkAction) -> Operation:
    return await _answer(call.context, await check_action(call, queue, action, "matching"), action.dry_run)


async def purge(call: Call, queue: str, removal: Removal) -> Operation:
    call.require(KINDS["purge"].role)
    check_name_length(queue)
    context, port = call.context, call.context.broker.purge
    extent = await port.measure(await known_queue(context, queue))
    if isinstance(port.trash, Unsupported) and not removal.permanent:
        raise Conflict(f"{port.trash.reason} Purge with permanent set; there is no undo.")
    intent = Intent(
        kind="purge",
        scope="queue",
        queue=queue,
        permanent=removal.permanent,
        list_keys=extent.list_keys,
        username=call.username,
        total=extent.total,
    )
    answer = await _answer(context, intent, removal.dry_run)
    if answer.state == "failed" and not answer.affected:
        raise BrokerUnavailable(answer.error or "")
    return answer


async def count_exactly(call: Call, queue: str, options: Preview) -> Operation:
    call.require(KINDS["census"].role)
    context = call.context
    extent = await require(context.broker.counting).measure(await known_queue(context, queue))
    intent = Intent(
        kind="census", scope="queue", queue=queue, list_keys=[], username=call.username, total=extent.total
    )
    return await _answer(context, intent, options.dry_run)


async def undo(call: Call, operation_id: str, options: Preview) -> Operation:
    call.require(KINDS["undo"].role)
    context = call.context
    row = await find_operation(context, operation_id)
    original = describe(context, row)
    own_warnings = len(original.warnings)
    to_restore = await check_against_broker(context, row, original)
    if not original.can_undo:
        raise Conflict(f"The operation {row['id']} cannot be undone: {_why_no_undo(original)}.")
    await refuse_inherited(context.database, row["created_at"])
    if not (trash := context.broker.purge.trash):
        raise Conflict(FOREIGN_TRASH)
    await trash.check_restorable(row["queue"], row["list_keys"])
    intent = Intent(
        kind="undo",
        scope="queue",
        queue=row["queue"],
        list_keys=row["list_keys"],
        undo_of=row["id"],
        username=call.username,
        total=to_restore,
    )
    answer = await _answer(context, intent, options.dry_run)
    if options.dry_run:
        answer.warnings += original.warnings[own_warnings:]
    if answer.state == "failed" and not answer.affected:
        raise Conflict(answer.error)
    return answer


async def check_action(call: Call, queue: str, action: BulkAction, scope: Scope) -> Intent:
    call.require(KINDS[action.action.value].role)
    check_name_length(queue)
    context = call.context
    extent = await require(context.broker.edit).measure(await known_queue(context, queue))
    if action.target:
        await check_target(context, queue, action.target)
    wanted = action.filter or MessageFilter()
    return Intent(
        kind=action.action.value,
        scope=scope,
        queue=queue,
        target=action.target or None,
        task_name=wanted.task_name or None,
        q=wanted.q or None,
        task_ids=action.task_ids,
        message_ids=action.message_ids,
        permanent=action.permanent,
        list_keys=extent.list_keys,
        username=call.username,
        total=extent.total,
    )


async def _answer(context: Context, intent: Intent, dry_run: bool) -> Operation:
    warnings = await warn_of_target(context, intent.target) if intent.target else []
    answer = await (preview if dry_run else _run)(context, intent)
    answer.warnings += warnings
    return answer


async def await_result(
    context: Context, operation_id: str, attempt: "asyncio.Task[None] | None", seconds: float
) -> Operation:
    """The operation once it has ended, or as it stands after `seconds`."""
    ends = time.monotonic() + seconds
    if attempt:
        await asyncio.wait([attempt], timeout=seconds)
    # After an interruption another attempt goes on, here or on another replica.
    while (
        answer := await read_operation(context, operation_id)
    ).state == "running" and time.monotonic() < ends:
        await asyncio.sleep(0.2)
    return answer


async def _run(context: Context, intent: Intent) -> Operation:
    ends = time.monotonic() + WAIT_SECONDS
    operation_id, attempt = await runner.start(context, intent)
    answer = await await_result(context, operation_id, attempt, ends - time.monotonic())
    if answer.state == "failed" and not answer.affected and (answer.error or "").startswith(QUEUE_IS_LOCKED):
        await context.database.execute(QUERIES["forget"], operation_id)
        raise Conflict(answer.error)
    return answer


async def check_target(context: Context, queue: str, target: str) -> None:
    if target == queue:
        raise InvalidInput(f"The messages are in {queue!r} already.")
    known = {state.name: state for state in (await context.queues.read()).queues}
    if target not in known:
        raise InvalidInput(
            f"The target {label(target)!r} is not a known queue, so no worker may ever read it."
        )
    if known[target].depth is None:
        raise Conflict(f"The target {target!r} cannot be used. {known[target].reason}")


async def warn_of_target(context: Context, target: str) -> list[str]:
    for state in (await context.queues.read(_TARGET_AGE_SECONDS)).queues:
        if state.name == target and state.paused:
            return [f"{target!r} is paused, so the messages wait there until it is resumed."]
        if state.name == target and not (state.workers or state.consumers):
            return [f"No worker is known to consume {target!r}, so the messages wait there until one does."]
    return []


def _why_no_undo(operation: Operation) -> str:
    reasons = {
        "only a delete or a purge can": not KINDS[operation.kind].fills_trash,
        "it is still running": operation.state == "running",
        f"it was undone already, by {operation.undone_by}": operation.undone_by,
        "it was permanent": operation.permanent,
        "it removed nothing": not operation.affected,
    }
    return next((reason for reason, holds in reasons.items() if holds), "its trash has expired")
