"""Moves chosen messages to the trash."""

from queuescope.api.features.operations.journal import Job
from queuescope.api.features.operations.kinds.editing import EditingKind
from queuescope.api.features.operations.kinds.removing import RemovingKind
from queuescope.shared.brokers.ports.edit import Remove


class DeleteKind(RemovingKind, EditingKind):
    async def carry_out(self, job: Job) -> None:
        await self.apply(job, Remove())
