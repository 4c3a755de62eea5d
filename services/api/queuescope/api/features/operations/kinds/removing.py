"""What the kinds that move messages to the trash have in common."""

from asyncpg import Record

from queuescope.api.features.operations.journal import Intent
from queuescope.api.features.operations.kinds.base import OperationKind
from queuescope.api.features.operations.kinds.matches import count_matches
from queuescope.api.features.operations.models import Operation
from queuescope.api.web.context import Context


class RemovingKind(OperationKind):
    run_change = "remove"
    fills_trash = True

    async def preview(self, context: Context, intent: Intent, answer: Operation) -> None:
        in_workflow = await count_matches(context, intent, answer)
        answer.messages_removed = answer.matched
        if answer.in_workflows is None and (answer.matched or answer.unrecorded):
            answer.warnings.append(
                "It is unknown whether any belong to a chain or a chord, whose later tasks would wait for ever."
            )
        if in_workflow[True]:
            answer.warnings.append(
                f"{in_workflow[True]:,} of them belong to a chain or a chord, whose later tasks would wait for ever. "
                "Cancel them instead: that releases their waiters and fails the chord."
            )
        if in_workflow[None]:
            answer.warnings.append(
                f"{in_workflow[None]:,} of them have a body that Queuescope does not read, such as a pickle, and may "
                "belong to a chain or a chord."
            )

    def report(self, row: Record, operation: Operation) -> None:
        operation.messages_removed, operation.runs_marked_revoked = row["affected"], row["runs_changed"]
        if row["scope"] == "message":
            operation.run_marked_revoked = row["runs_changed"] > 0
