"""Cancels runs: a revoke for the workers, and where messages can be edited an expiry, which no restart forgets."""

from asyncpg import Record

from queuescope.api.features.audit.log import record_audit
from queuescope.api.features.operations.cancel_models import (
    CANCEL_LIMIT,
    HIGHEST_LIMIT,
    BulkCancel,
    Cancel,
    Cancelled,
)
from queuescope.api.features.operations.cancel_outcomes import foresee_fates, outcomes_of, unterminable
from queuescope.api.features.operations.run_expiries import expire_messages, foresee_expiries
from queuescope.api.features.runs.filters import RunFilter, filter_conditions
from queuescope.api.features.runs.matching import matching_query
from queuescope.api.features.runs.models import CANCELLABLE
from queuescope.api.web.context import Call, Context
from queuescope.shared.base.errors import Conflict, InvalidInput, NotFound
from queuescope.shared.base.resources import load_queries
from queuescope.shared.protocol.entries import spellings
from queuescope.shared.protocol.messages import label
from queuescope.shared.runs.writes import request_cancels
from queuescope.shared.workers.revokes import send_revokes

_NO_LIMIT = (
    "A cancel in their queue has no limit: POST /api/queues/{name}/messages/bulk, or "
    "`queuescope cancel --in-queue QUEUE --task NAME`."
)

_queries = load_queries(__file__, "run_cancels")


async def cancel_one(call: Call, task_id: str, options: Cancel) -> Cancelled:
    request = BulkCancel.parse({"task_ids": [task_id], **dict(options)})
    runs, answer = await _find_by_ids(call.context, request)
    if answer.unknown:
        raise NotFound(
            f"No run of the task {label(task_id)!r} is recorded. If it waits, cancel it in its queue."
        )
    return await _cancel(call, runs, request, answer, is_bulk=False)


async def cancel_many(call: Call, request: BulkCancel) -> Cancelled:
    if request.filter:
        runs, answer = await _find_by_filter(call.context, request.filter, request)
    else:
        runs, answer = await _find_by_ids(call.context, request)
    return await _cancel(call, runs, request, answer, is_bulk=True)


async def _find_by_ids(context: Context, request: BulkCancel) -> tuple[list[Record], Cancelled]:
    spelt = [spellings(task_id) for task_id in request.task_ids or ()]
    rows = await context.database.fetch(_queries["by_id"], [each for forms in spelt for each in forms])
    known = {row["task_id"] for row in rows}
    runs = [row for row in rows if row["status"] in CANCELLABLE]
    _refuse_over_limit(len(runs), request)
    return runs, _counts(len(runs), len(rows), sum(known.isdisjoint(forms) for forms in spelt), request)


async def _find_by_filter(
    context: Context, wanted: RunFilter, request: BulkCancel
) -> tuple[list[Record], Cancelled]:
    arguments = filter_conditions(context, wanted)
    [(unfinished, found)] = await context.database.fetch(matching_query(_queries["count"]), *arguments)
    _refuse_over_limit(unfinished, request)
    if unfinished > HIGHEST_LIMIT:
        return [], _counts(unfinished, found, 0, request)
    runs = await context.database.fetch(matching_query(_queries["unfinished"]), *arguments, HIGHEST_LIMIT + 1)
    _refuse_over_limit(len(runs), request)
    return runs, _counts(len(runs), len(runs) + found - unfinished, 0, request)


def _refuse_over_limit(count: int, request: BulkCancel) -> None:
    if count > request.limit and not request.dry_run:
        advice = _NO_LIMIT if count > HIGHEST_LIMIT else f"Narrow it down, or raise `limit`. {_NO_LIMIT}"
        raise InvalidInput(
            f"That is {count:,} tasks, over the limit of {request.limit:,}, so none was cancelled. {advice}"
        )


def _counts(unfinished: int, found: int, unknown: int, request: BulkCancel) -> Cancelled:
    answer = Cancelled(
        matched=unfinished,
        revoked=0,
        skipped_finished=found - unfinished,
        unknown=unknown,
        best_effort=None if request.dry_run else 0,
        limit=request.limit,
        dry_run=request.dry_run,
    )
    if unfinished > HIGHEST_LIMIT:
        answer.warnings.append(f"No more than {HIGHEST_LIMIT:,} runs can be cancelled at once. {_NO_LIMIT}")
    elif request.dry_run:
        # A runaway producer goes on sending while a person reads the count.
        answer.limit_to_confirm = min(2 * unfinished + CANCEL_LIMIT, HIGHEST_LIMIT)
    return answer


async def _cancel(
    call: Call, runs: list[Record], request: BulkCancel, answer: Cancelled, *, is_bulk: bool
) -> Cancelled:
    context, broker = call.context, call.context.broker
    if not runs:
        return answer
    if not broker.control:
        raise Conflict(f"Workers cannot be told of a cancel over the {broker.transport} transport.")
    fates = await foresee_fates(context, runs, terminate=request.terminate)
    answer.outcomes = outcomes_of(fates)
    if request.dry_run:
        answer.warnings += await foresee_expiries(context, runs)
        return answer
    # Workers remember few revokes. Of many, the operations revoke only those whose message they do not reach.
    urgent = [
        run["task_id"]
        for run in runs
        if len(runs) <= CANCEL_LIMIT or run["is_received"] or run["status"] == "started"
    ]
    await broker.ping()
    await request_cancels(context.database, urgent)
    action, target = ("cancel_bulk", f"{len(runs)} tasks") if is_bulk else ("cancel", runs[0]["task_id"])
    details = {"task_ids": [run["task_id"] for run in runs[:CANCEL_LIMIT]], "terminate": request.terminate}
    try:
        # Told to terminate, a pool that cannot do so raises.
        spared = unterminable(fates)
        await send_revokes(
            broker, [each for each in urgent if each not in spared], terminate=request.terminate
        )
        await send_revokes(broker, sorted(spared))
    finally:
        # Even if the broadcast broke off, the stored cancels will reach the workers.
        await record_audit(context.database, call.username, action, target, details)
    answer.revoked = len(runs)
    await expire_messages(call, runs, answer, lists_all=is_bulk)
    return answer
