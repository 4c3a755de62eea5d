"""Gives chosen messages an expiry in the past, whether they wait or a worker holds them."""

from asyncpg import Record

from queuescope.api.features.held.counting import running_ids
from queuescope.api.features.operations.cancel_outcomes import warn_of_threads
from queuescope.api.features.operations.held_cancels import (
    count_with_workers,
    expire_held,
    find_held,
    find_received,
    revoke_tasks,
    revoke_unreached,
)
from queuescope.api.features.operations.journal import Intent, Job
from queuescope.api.features.operations.kinds.editing import EditingKind
from queuescope.api.features.operations.kinds.matches import count_matches
from queuescope.api.features.operations.models import Operation
from queuescope.api.web.context import Context
from queuescope.api.web.roles import Role
from queuescope.shared.brokers.ports.edit import Expire
from queuescope.shared.protocol.rewriting import past_expiry
from queuescope.shared.workers.revokes import REMEMBERED_REVOKES

_ONLY_A_REVOKE = (
    "What workers have already taken gets only a revoke. A worker that does not say what it holds, or has not "
    "heard of the revoke, may still run it."
)
_ONLY_RECORDED_ARGUMENTS = "Of a task that a worker has taken, the search sees only the recorded arguments."


class CancelKind(EditingKind):
    role = Role.OPERATOR
    run_change = "cancel"

    async def preview(self, context: Context, intent: Intent, answer: Operation) -> None:
        await count_matches(context, intent, answer)
        if context.broker.unacked:
            held = await find_held(context, intent.selector(context), intent.queue)
            answer.held_cancelled = len(held - await running_ids(context))
        else:
            answer.held_cancelled = len(await find_received(context, intent.selector(context), intent.queue))
            answer.warnings.append(_ONLY_A_REVOKE)
            if intent.q:
                answer.warnings.append(_ONLY_RECORDED_ARGUMENTS)
        if answer.held_cancelled:
            answer.warnings += await warn_of_threads(context, intent.queue)

    async def carry_out(self, job: Job) -> None:
        context, expiry = job.context, past_expiry(job.id)

        if job.scope == "runs":
            if job.total:
                await self.apply(job, Expire(expiry))
            await revoke_unreached(context, job.task_ids or [], job.id)
            return

        async def cancel_held() -> None:
            if context.broker.unacked:
                held = await expire_held(context, job.selector(context), expiry, job.queue)
                await job.write("count_held", len(held - await running_ids(context)))
            elif received := await find_received(context, job.selector(context), job.queue):
                await revoke_tasks(context, received)
                await job.write("count_held", len(received))

        if await self.apply(job, Expire(expiry), on_claimed=cancel_held):
            # Again, for what workers took meanwhile.
            await cancel_held()

    async def count_left_with_workers(self, job: Job) -> int | None:
        if job.scope != "runs":
            return None
        return await count_with_workers(job.context, job.task_ids or [], job.queue, job.id)

    def report(self, row: Record, operation: Operation) -> None:
        operation.held_cancelled = row["held"]
        if (row["held"] or 0) > REMEMBERED_REVOKES:
            operation.warnings.append(
                f"Workers held more of them than the {REMEMBERED_REVOKES:,} revokes that a worker remembers. "
                "Restart the workers: the tasks then return to the queue as cancelled."
            )
