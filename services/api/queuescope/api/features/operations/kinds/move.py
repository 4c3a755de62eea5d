"""Moves chosen messages to the end of another queue."""

from queuescope.api.features.operations.journal import Intent, Job
from queuescope.api.features.operations.kinds.editing import EditingKind
from queuescope.api.features.operations.kinds.matches import count_matches
from queuescope.api.features.operations.models import Operation
from queuescope.api.web.context import Context
from queuescope.shared.brokers.ports.edit import Reroute


class MoveKind(EditingKind):
    run_change = "move"

    async def preview(self, context: Context, intent: Intent, answer: Operation) -> None:
        await count_matches(context, intent, answer)

    async def carry_out(self, job: Job) -> None:
        assert job.target
        await self.apply(job, Reroute(job.target))
