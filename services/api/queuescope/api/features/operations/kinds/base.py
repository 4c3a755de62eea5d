"""What sets one kind of operation apart. The journal, leases, takeovers and the audit are common to all."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from asyncpg import Record

from queuescope.api.features.operations.journal import Intent, Job
from queuescope.api.features.operations.models import Operation
from queuescope.api.web.context import Context
from queuescope.api.web.roles import Role
from queuescope.shared.runs.writes import RunChange


class OperationKind(ABC):
    role: ClassVar[Role] = Role.ADMIN
    # What becomes of the runs whose messages it affects.
    run_change: ClassVar[RunChange]
    fills_trash: ClassVar[bool] = False

    @abstractmethod
    async def preview(self, context: Context, intent: Intent, answer: Operation) -> None:
        """Completes the answer to a dry run, which until then counts every message as a match."""

    async def foresee(self, context: Context, intent: Intent, matched: int) -> list[str]:
        """The broker's warnings for a dry run. Raises what the broker would refuse."""
        return []

    @abstractmethod
    async def carry_out(self, job: Job) -> None:
        """The work on the broker. Each attempt calls it again, until one gets through."""

    @abstractmethod
    async def clean_up(self, job: Job) -> None:
        """Drops what `carry_out` kept on the broker."""

    async def count_left_with_workers(self, job: Job) -> int | None:
        """Asked once the work on the broker is done. `report` finds it in the row as `held`."""
        return None

    def report(self, row: Record, operation: Operation) -> None:
        """Adds the figures that only this kind has."""
        return

    def audit_details(self, row: Record) -> dict[str, Any] | None:
        """For a kind that the usual audit row, of a queue and its messages, does not describe."""
        return None
