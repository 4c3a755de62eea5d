"""Moves all of a queue's ready messages to the trash. What workers hold is left, and counted."""

from asyncpg import Record

from queuescope.api.features.held.counting import count_still_held
from queuescope.api.features.operations.journal import Intent, Job
from queuescope.api.features.operations.kinds.removing import RemovingKind
from queuescope.api.features.operations.models import Operation
from queuescope.api.web.context import Context


class PurgeKind(RemovingKind):
    async def preview(self, context: Context, intent: Intent, answer: Operation) -> None:
        await super().preview(context, intent, answer)
        answer.still_held = await count_still_held(context, intent.queue)

    async def foresee(self, context: Context, intent: Intent, matched: int) -> list[str]:
        return [] if intent.permanent else await context.broker.purge.foresee(intent.queue)

    async def carry_out(self, job: Job) -> None:
        await job.context.broker.purge.empty(job)

    async def clean_up(self, job: Job) -> None:
        await job.context.broker.purge.clean_up(job)

    async def count_left_with_workers(self, job: Job) -> int | None:
        return None if job.did_nothing else await count_still_held(job.context, job.queue)

    def report(self, row: Record, operation: Operation) -> None:
        super().report(row, operation)
        operation.still_held = row["held"]
