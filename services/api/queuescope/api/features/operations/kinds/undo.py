"""Puts back the messages that a delete or a purge moved to the trash."""

from asyncpg import Record

from queuescope.api.features.operations.journal import Intent, Job
from queuescope.api.features.operations.kinds.base import OperationKind
from queuescope.api.features.operations.models import Operation
from queuescope.api.web.context import Context
from queuescope.shared.brokers.ports.capability import Unsupported


class UndoKind(OperationKind):
    run_change = "undo"

    async def preview(self, context: Context, intent: Intent, answer: Operation) -> None:
        answer.messages_restored = intent.total

    async def foresee(self, context: Context, intent: Intent, matched: int) -> list[str]:
        return await context.broker.purge.foresee(intent.queue, adding=matched)

    async def carry_out(self, job: Job) -> None:
        trash = job.context.broker.purge.trash
        if isinstance(trash, Unsupported):
            await job.give_up(trash.reason)
            return
        await trash.restore(job)
        if not (job.affected or job.error):
            await job.give_up("Another undo had put the messages back already.")

    async def clean_up(self, job: Job) -> None:
        await job.context.broker.purge.clean_up(job)

    def report(self, row: Record, operation: Operation) -> None:
        operation.messages_restored = operation.affected
        if row["skipped"]:
            operation.warnings.append(
                f"{row['skipped']:,} were left out, because they were in the queue already or a worker had taken them."
            )
