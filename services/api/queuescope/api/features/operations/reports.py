"""Operations as the API shows them."""

from datetime import timedelta

from asyncpg import Record

from queuescope.api.features.browsing.models import MessageFilter
from queuescope.api.features.operations.kinds import KINDS
from queuescope.api.features.operations.models import Operation, OperationPage, OperationQuery, TaskIdPage
from queuescope.api.web.context import Context
from queuescope.api.web.inputs import PageQuery
from queuescope.shared.base.clock import now
from queuescope.shared.base.errors import NotFound
from queuescope.shared.base.masking import displayable
from queuescope.shared.base.resources import load_queries
from queuescope.shared.protocol.messages import label

_MAY_REPEAT = (
    "The broker restarted, or refused a part of a batch, while this ran. No message is lost, but one batch of "
    "up to 1,000 may now exist twice."
)

_queries = load_queries(__file__, "reports")


async def find_operation(context: Context, operation_id: str) -> Record:
    row = await context.database.fetchrow(
        _queries["described"] + _queries["by_id"], operation_id.strip().lower()
    )
    if not row:
        raise NotFound(f"There is no operation {label(operation_id)!r}.")
    return row


async def read_operation(context: Context, operation_id: str) -> Operation:
    return describe(context, await find_operation(context, operation_id))


async def list_operations(context: Context, query: OperationQuery) -> OperationPage:
    database = context.database
    rows = await database.fetch(
        _queries["described"] + _queries["page"], query.queue, query.limit, query.offset
    )
    total = await database.fetchval(_queries["count"], query.queue)
    return OperationPage(items=[describe(context, row) for row in rows], total=total)


async def list_task_ids(context: Context, operation_id: str, query: PageQuery) -> TaskIdPage:
    row = await find_operation(context, operation_id)
    [(items, total)] = await context.database.fetch(
        _queries["task_ids"], row["id"], query.limit, query.offset
    )
    return TaskIdPage(items=items, total=total)


def describe(context: Context, row: Record) -> Operation:
    affected = row["affected"]
    operation = Operation(
        **{name: row[name] for name in _COPIED},
        operation_id=row["id"],
        error=row["error"] or row["trouble"],
        scanned=min(row["scanned"], row["total"]),
        progress=_progress(row),
        matched=affected + row["missed"],
        marking_is_best_guess=row["is_best_guess"],
    )
    if row["task_name"] or row["q"]:
        q = displayable(row["q"], 500) if row["q"] and affected else None
        operation.filter = MessageFilter(task_name=row["task_name"], q=q)
    KINDS[row["kind"]].report(row, operation)
    if row["may_repeat"]:
        operation.warnings.append(_MAY_REPEAT)
    if row["in_trash"] and row["finished_at"] and not row["undone_by"]:
        if hours := context.settings.trash_retention_hours:
            operation.undo_expires_at = row["finished_at"] + timedelta(hours=hours)
        operation.can_undo = not operation.undo_expires_at or operation.undo_expires_at > now()
    return operation


_COPIED = (
    *("kind", "state", "phase", "queue", "target", "permanent", "username", "created_at", "finished_at"),
    *("total", "affected", "undo_of", "undone_by"),
)


def _progress(row: Record) -> float:
    if row["phase"] == "broker":
        return float(round(min(row["scanned"] / max(row["total"], 1), 1) / 2, 3))
    return float(round(0.5 + row["chunks_marked"] / max(row["chunks"], 1) / 2, 3)) if row["phase"] else 1.0
