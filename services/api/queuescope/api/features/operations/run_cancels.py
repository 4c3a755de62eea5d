"""Cancels runs: a revoke for the workers, and where messages can be edited an expiry, which no restart forgets."""

import asyncio
import uuid
from contextlib import suppress

from asyncpg import Record

from queuescope.api.features.audit.log import record_audit
from queuescope.api.features.operations import runner
from queuescope.api.features.operations.cancel_models import CANCEL_LIMIT, BulkCancel, Cancel, Cancelled
from queuescope.api.features.operations.held_cancels import expire_held
from queuescope.api.features.operations.models import Action, BulkAction
from queuescope.api.features.operations.reports import list_task_ids
from queuescope.api.features.operations.requests import WAIT_SECONDS, check_action
from queuescope.api.features.runs.finding import RunFilter, filter_arguments
from queuescope.api.features.runs.matching import matching_query
from queuescope.api.features.runs.models import UNFINISHED
from queuescope.api.web.context import Call, Context
from queuescope.api.web.inputs import PageQuery
from queuescope.shared.base.errors import Conflict, InvalidInput, NotFound, QueuescopeError
from queuescope.shared.base.resources import load_queries
from queuescope.shared.protocol.entries import Selector, spellings
from queuescope.shared.protocol.messages import label
from queuescope.shared.protocol.rewriting import past_expiry
from queuescope.shared.runs.writes import request_cancels
from queuescope.shared.workers.revokes import send_revokes

_queries = load_queries(__file__, "run_cancels")


async def cancel_one(call: Call, task_id: str, options: Cancel) -> Cancelled:
    runs, answer = await _find_by_ids(call.context, [task_id.strip()], options)
    if answer.unknown:
        raise NotFound(
            f"No run of the task {label(task_id)!r} is recorded. If it waits on Redis, cancel it in its queue."
        )
    return await _cancel(call, runs, options, answer, "cancel", runs[0]["task_id"] if runs else "")


async def cancel_many(call: Call, request: BulkCancel) -> Cancelled:
    if request.filter:
        runs, answer = await _find_by_filter(call.context, request.filter, request)
    else:
        runs, answer = await _find_by_ids(call.context, request.task_ids or [], request)
    return await _cancel(call, runs, request, answer, "cancel_bulk", f"{len(runs)} tasks")


async def _find_by_ids(
    context: Context, task_ids: list[str], options: Cancel
) -> tuple[list[Record], Cancelled]:
    _refuse_over_limit(len(task_ids), options)
    spelt = [spellings(task_id) for task_id in task_ids]
    rows = await context.database.fetch(_queries["by_id"], [each for forms in spelt for each in forms])
    known = {row["task_id"] for row in rows}
    runs = [row for row in rows if row["status"] in UNFINISHED]
    return runs, _counts(len(runs), len(rows), sum(known.isdisjoint(forms) for forms in spelt), options)


async def _find_by_filter(
    context: Context, wanted: RunFilter, options: Cancel
) -> tuple[list[Record], Cancelled]:
    arguments = filter_arguments(context, wanted)
    unfinished, found = (await context.database.fetch(matching_query(_queries["count"]), *arguments))[0]
    _refuse_over_limit(unfinished, options)
    if options.dry_run:
        return [], _counts(unfinished, found, 0, options)
    runs = await context.database.fetch(matching_query(_queries["unfinished"]), *arguments, CANCEL_LIMIT + 1)
    _refuse_over_limit(len(runs), options)
    return runs, _counts(len(runs), len(runs) + found - unfinished, 0, options)


def _refuse_over_limit(count: int, options: Cancel) -> None:
    if count > CANCEL_LIMIT and not options.dry_run:
        raise InvalidInput(
            f"That is {count:,} tasks, over the limit of {CANCEL_LIMIT:,}, so none was cancelled. Narrow it down, or "
            "cancel them in their queue, which has no limit: POST /api/queues/{name}/messages/bulk, or "
            "`queuescope cancel --in-queue QUEUE --task NAME`."
        )


def _counts(unfinished: int, found: int, unknown: int, options: Cancel) -> Cancelled:
    return Cancelled(
        matched=unfinished,
        revoked=0,
        skipped_finished=found - unfinished,
        unknown=unknown,
        best_effort=None if options.dry_run else 0,
        dry_run=options.dry_run,
    )


async def _cancel(
    call: Call, runs: list[Record], options: Cancel, answer: Cancelled, action: str, target: str
) -> Cancelled:
    context, broker = call.context, call.context.broker
    if options.dry_run or not runs:
        return answer
    if not broker.control:
        raise Conflict(f"Workers cannot be told of a cancel over the {broker.transport} transport.")
    task_ids = [run["task_id"] for run in runs]
    await broker.ping()
    await request_cancels(context.database, task_ids)
    details = {"task_ids": task_ids, "terminate": options.terminate}
    try:
        await send_revokes(broker, task_ids, terminate=options.terminate)
    finally:
        # Even if the broadcast broke off, the stored cancels will reach the workers.
        await record_audit(context.database, call.username, action, target, details)
    protected: set[str] = set()
    if broker.edit:
        with suppress(QueuescopeError):  # the cancel stands, and the answer counts it as best effort
            await _expire_messages(call, runs, protected)
    answer.revoked, answer.best_effort = len(runs), len(set(task_ids) - protected)
    return answer


async def _expire_messages(call: Call, runs: list[Record], protected: set[str]) -> None:
    context = call.context
    selector, expiry = Selector(task_ids=[run["task_id"] for run in runs]), past_expiry(str(uuid.uuid4()))

    async def expire_unacked() -> None:
        if context.broker.unacked:
            protected.update(await expire_held(context, selector, expiry, revoke=False))

    await expire_unacked()
    waiting = [run for run in runs if run["status"] != "started" and run["task_id"] not in protected]
    if not waiting:
        return
    queues = {run["queue"] for run in waiting}
    if None in queues:
        queues |= {state.name for state in (await context.queues.read()).queues if state.depth}

    async def expire_in(queue: str) -> None:
        task_ids = [run["task_id"] for run in waiting if run["queue"] in (queue, None)]
        with suppress(QueuescopeError):
            intent = await check_action(
                call, queue, BulkAction(action=Action.CANCEL, task_ids=task_ids), "runs"
            )
            if intent.total:
                operation_id, attempt = await runner.start(context, intent)
                await asyncio.wait([attempt], timeout=WAIT_SECONDS)
                protected.update(
                    (await list_task_ids(context, operation_id, PageQuery(limit=CANCEL_LIMIT))).items
                )

    await asyncio.gather(*(expire_in(queue) for queue in queues if queue))
    # Again, for what workers took meanwhile.
    await expire_unacked()
