"""Counts a queue exactly, on a broker that shows a message only by delivering it."""

from asyncpg import Record

from queuescope.api.features.browsing.looking import task_counts
from queuescope.api.features.operations.journal import Intent, Job
from queuescope.api.features.operations.kinds.base import OperationKind
from queuescope.api.features.operations.models import Operation
from queuescope.api.web.context import Context
from queuescope.api.web.roles import Role
from queuescope.shared.brokers.ports.capability import Unsupported, require


class CensusKind(OperationKind):
    role = Role.OPERATOR
    # As after an undo, each message is known to wait, so its run is recorded as queued.
    run_change = "undo"

    async def preview(self, context: Context, intent: Intent, answer: Operation) -> None:
        return

    async def foresee(self, context: Context, intent: Intent, matched: int) -> list[str]:
        return await require(context.broker.counting).foresee(intent.queue)

    async def carry_out(self, job: Job) -> None:
        counting = job.context.broker.counting
        if isinstance(counting, Unsupported):
            await job.give_up(counting.reason)
        else:
            await job.write("store_census", (await counting.count(job)).rows())

    async def clean_up(self, job: Job) -> None:
        if counting := job.context.broker.counting:
            await counting.clean_up(job)

    def report(self, row: Record, operation: Operation) -> None:
        if row["state"] == "done":
            operation.tasks = task_counts(row["census"])
