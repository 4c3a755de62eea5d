"""Dry runs: what an operation would do."""

from collections import Counter

from queuescope.api.features.browsing.models import MessageFilter
from queuescope.api.features.browsing.redis_lists import QueueScan, read_lengths
from queuescope.api.features.browsing.turns import scan_turn
from queuescope.api.features.cancelling.held import find_held
from queuescope.api.features.held.counting import count_still_held, running_ids
from queuescope.api.features.operations.journal import Plan
from queuescope.api.features.operations.models import Operation
from queuescope.api.web.context import Context
from queuescope.shared.base.clock import now
from queuescope.shared.base.masking import displayable
from queuescope.shared.brokers.redis.broker import RedisBroker
from queuescope.shared.protocol.entries import is_in_workflow


async def preview(context: Context, plan: Plan) -> Operation:
    answer = Operation(
        kind=plan.kind,
        state="done",
        dry_run=True,
        queue=plan.queue,
        target=plan.target,
        permanent=plan.permanent,
        undo_of=plan.undo_of,
        username=plan.username,
        created_at=now(),
        total=plan.total,
        scanned=0,
        progress=1,
        matched=plan.total,
        affected=0,
    )
    if plan.kind == "undo":
        answer.messages_restored = plan.total
        return answer
    if isinstance(context.broker, RedisBroker):
        await _count_matches(context, context.broker, plan, answer)
    if plan.task_name or plan.q:
        q = displayable(plan.q, 500) if plan.q and answer.matched else None
        answer.filter = MessageFilter(task_name=plan.task_name, q=q)
    if plan.kind in ("delete", "purge"):
        answer.messages_removed = answer.matched
    if plan.kind == "purge":
        answer.still_held = await count_still_held(context, plan.queue)
    return answer


async def _count_matches(context: Context, broker: RedisBroker, plan: Plan, answer: Operation) -> None:
    selector = plan.selector(context)
    in_workflow: Counter[bool | None] = Counter()
    async with scan_turn(context):
        async for _, entries in QueueScan(broker, await read_lengths(context, broker, plan.queue)).chunks():
            answer.scanned += len(entries)
            matches = entries if selector.selects_all else [entries[at] for at, _ in selector.select(entries)]
            in_workflow.update(map(is_in_workflow, matches))
    answer.matched, answer.in_workflows = in_workflow.total(), in_workflow[True]
    if plan.kind == "cancel":
        held = await find_held(context, selector, plan.queue)
        answer.held_cancelled = len(held - await running_ids(context))
    if plan.kind in ("delete", "purge") and in_workflow[True]:
        answer.warnings.append(
            f"{in_workflow[True]:,} of them belong to a chain or a chord, whose later tasks would wait for ever. "
            "Cancel them instead: that releases their waiters and fails the chord."
        )
    if plan.kind in ("delete", "purge") and in_workflow[None]:
        answer.warnings.append(
            f"{in_workflow[None]:,} of them have a body that Queuescope does not read, such as a pickle, and may "
            "belong to a chain or a chord."
        )
