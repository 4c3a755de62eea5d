"""Checks a request to retry runs, then previews it or starts it. It also stops one."""

from collections import Counter
from collections.abc import Collection
from typing import Any

from queuescope.api.features.audit.log import record_audit
from queuescope.api.features.operations import runner
from queuescope.api.features.operations.journal import LEASE_SECONDS, Job
from queuescope.api.features.operations.kinds.retry import BATCH_RUNS, show_counts
from queuescope.api.features.operations.models import Operation
from queuescope.api.features.operations.reports import find_operation
from queuescope.api.features.operations.requests import (
    WAIT_SECONDS,
    await_result,
    check_target,
    warn_of_target,
)
from queuescope.api.features.operations.retry_models import BulkRetry, Retry
from queuescope.api.features.retries import result_backend
from queuescope.api.features.retries.examining import Options, count, examine
from queuescope.api.features.retries.outcomes import NOTHING_LEFT, Counts
from queuescope.api.features.retries.state import QUERIES, RetryState
from queuescope.api.features.runs.filters import filter_conditions
from queuescope.api.features.runs.finding import read_run
from queuescope.api.features.runs.matching import matching_query
from queuescope.api.web.context import Call, Context
from queuescope.shared.base.clock import now
from queuescope.shared.base.errors import Conflict
from queuescope.shared.base.masking import displayable
from queuescope.shared.brokers.ports.capability import require
from queuescope.shared.protocol.messages import label

_UNREADABLE_BACKEND = (
    "The result backend was not asked. Queuescope reads only key-value backends, such as Redis: Celery's class "
    "for a database unpickles what it reads."
)
_WARNED_QUEUES = 5


async def retry_one(call: Call, task_id: str, request: Retry) -> Operation:
    run = await read_run(call.context, task_id)
    answer = await retry_many(call, BulkRetry(task_ids=[run.task_id], **dict(request)))
    obstacles = [skip.text for skip in answer.skipped or () if skip.reason not in NOTHING_LEFT]
    if obstacles and not request.dry_run:
        raise Conflict(f"The task {run.task_id!r} cannot be retried. {obstacles[0]}")
    return answer


async def retry_many(call: Call, request: BulkRetry) -> Operation:
    context, asked_at = call.context, now()
    require(context.broker.publish)
    if request.queue:
        await check_target(context, "", request.queue)
    options = Options(
        queue=request.queue or None,
        per_second=request.per_second,
        from_shown_arguments=request.from_shown_arguments,
        asked_at=min(request.unless_retried_since or asked_at, asked_at).timestamp(),
    )
    task_ids = await _select(context, request)
    state = RetryState(options=options, selection=_selection(request), counts=Counts())
    if request.dry_run or len(task_ids) <= BATCH_RUNS:
        # What is small is examined first, so that a repeat leaves no empty operation behind.
        counts = await _foresee(context, task_ids, options)
    if not request.dry_run and (len(task_ids) > BATCH_RUNS or counts.by_source):
        if job := await _begin(call, task_ids, state):
            is_slow = options.per_second and job.total / options.per_second > WAIT_SECONDS / 2
            answer = await await_result(context, job.id, runner.spawn(job), 0.5 if is_slow else WAIT_SECONDS)
            return await _with_warnings(context, answer)
        counts = state.counts
    answer = Operation(
        kind="retry", state="done", dry_run=request.dry_run, queue="", username=call.username, created_at=asked_at,
        total=len(task_ids), scanned=len(task_ids), progress=1, matched=0, affected=0,
    )  # fmt: skip
    show_counts(answer, counts, options)
    return await _with_warnings(context, answer)


async def stop(call: Call, operation_id: str) -> Operation:
    context = call.context
    row = await find_operation(context, operation_id)
    if row["kind"] != "retry":
        raise Conflict(f"Only a retry can be stopped, and the operation {row['id']} is a {row['kind']}.")
    async with context.database.transaction() as connection:
        if await connection.execute(QUERIES["stop"], row["id"], call.username) == "UPDATE 1":
            await record_audit(connection, call.username, "stop_retry", row["id"])
    return await await_result(context, row["id"], None, WAIT_SECONDS / 2)


async def _select(context: Context, request: BulkRetry) -> list[str]:
    if not request.filter:
        return list(dict.fromkeys(map(label, request.task_ids or ())))
    conditions = filter_conditions(context, request.filter)
    return list(await context.database.fetchval(matching_query(QUERIES["of_matching"]), *conditions))


def _selection(request: BulkRetry) -> dict[str, Any]:
    if request.filter:
        wanted = request.filter.model_dump(mode="json", exclude_defaults=True)
        return {"filter": wanted | ({"q": displayable(wanted["q"])} if wanted.get("q") else {})}
    return {"task_id": label(request.task_ids[0])} if request.task_ids and len(request.task_ids) == 1 else {}


def _without(task_ids: list[str], under_way: Collection[str]) -> tuple[list[str], Counts]:
    taken = set(under_way)
    return [each for each in task_ids if each not in taken], Counts(skipped=Counter(under_way=len(taken)))


async def _foresee(context: Context, task_ids: list[str], options: Options) -> Counts:
    free, counts = _without(task_ids, await context.database.fetchval(QUERIES["under_way"], task_ids))
    for start in range(0, len(free), BATCH_RUNS):
        count(counts, await examine(context, free[start : start + BATCH_RUNS], options))
    return counts


async def _begin(call: Call, task_ids: list[str], state: RetryState) -> Job | None:
    """None if other retries have all of the runs."""
    async with call.context.database.transaction() as connection:
        await connection.execute(QUERIES["take_turn"])
        free, state.counts = _without(task_ids, await connection.fetchval(QUERIES["under_way"], task_ids))
        if not free:
            return None
        # Storing a long list can take longer than the usual lease.
        lease_seconds = LEASE_SECONDS + len(free) / 20_000
        row = await connection.fetchrow(
            QUERIES["begin"], call.username, free, state.model_dump(), lease_seconds
        )
    assert row
    return Job.of(call.context, row)


async def _with_warnings(context: Context, answer: Operation) -> Operation:
    if result_backend.is_unreadable(context) and any(
        skip.reason not in NOTHING_LEFT for skip in answer.skipped or ()
    ):
        answer.warnings.append(_UNREADABLE_BACKEND)
    if answer.dry_run:
        for queue in list(answer.by_queue or ())[:_WARNED_QUEUES]:
            answer.warnings += await warn_of_target(context, queue)
    return answer
