"""Dry runs: what an operation would do."""

from queuescope.api.features.browsing.models import MessageFilter
from queuescope.api.features.operations.journal import Intent
from queuescope.api.features.operations.kinds import KINDS
from queuescope.api.features.operations.models import Operation
from queuescope.api.web.context import Context
from queuescope.shared.base.clock import now
from queuescope.shared.base.masking import displayable


async def preview(context: Context, intent: Intent) -> Operation:
    answer = Operation(
        kind=intent.kind,
        state="done",
        dry_run=True,
        queue=intent.queue,
        target=intent.target,
        permanent=intent.permanent,
        undo_of=intent.undo_of,
        username=intent.username,
        created_at=now(),
        total=intent.total,
        scanned=0,
        progress=1,
        matched=intent.total,
        affected=0,
    )
    await KINDS[intent.kind].preview(context, intent, answer)
    answer.warnings += await KINDS[intent.kind].foresee(context, intent, answer.matched)
    if intent.task_name or intent.q:
        q = displayable(intent.q, 500) if intent.q and answer.matched else None
        answer.filter = MessageFilter(task_name=intent.task_name, q=q)
    return answer
