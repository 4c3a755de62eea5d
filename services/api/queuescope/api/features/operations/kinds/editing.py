"""What the kinds that change chosen messages of a queue have in common."""

from collections.abc import Awaitable, Callable

from queuescope.api.features.operations.journal import Intent, Job
from queuescope.api.features.operations.kinds.base import OperationKind
from queuescope.api.web.context import Context
from queuescope.shared.brokers.ports.capability import Unsupported, require
from queuescope.shared.brokers.ports.edit import Alteration

TAKEN_FIRST = "A worker took the message first."
NOT_WAITING = "The message was not waiting in the queue."


class EditingKind(OperationKind):
    async def foresee(self, context: Context, intent: Intent, matched: int) -> list[str]:
        adding = matched if intent.target else 0
        return await require(context.broker.edit).foresee(intent.queue, target=intent.target, adding=adding)

    async def clean_up(self, job: Job) -> None:
        if edit := job.context.broker.edit:
            await edit.clean_up(job)

    async def apply(
        self, job: Job, change: Alteration, on_claimed: Callable[[], Awaitable[None]] | None = None
    ) -> bool:
        """Whether it reached the queue."""
        edit, only_first = job.context.broker.edit, job.wants_one
        if isinstance(edit, Unsupported):
            await job.give_up(edit.reason)
            return False
        selector = job.selector(job.context)
        reached = await edit.apply(job, selector, change, only_first=only_first, on_claimed=on_claimed)
        if job.scope == "message" and not (job.affected or job.error):
            await job.give_up(TAKEN_FIRST if job.missed else NOT_WAITING)
        return reached
