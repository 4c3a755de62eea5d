"""Operations as the API shows them."""

import asyncio
from contextlib import suppress
from datetime import timedelta

from asyncpg import Record

from queuescope.api.features.browsing.models import MessageFilter
from queuescope.api.features.operations.journal import read_trashed_chunks
from queuescope.api.features.operations.kinds import KINDS
from queuescope.api.features.operations.models import Operation, OperationPage, OperationQuery, TaskIdPage
from queuescope.api.web.context import Context
from queuescope.api.web.inputs import PageQuery
from queuescope.shared.base.clock import now
from queuescope.shared.base.errors import BrokerUnavailable, NotFound
from queuescope.shared.base.masking import displayable
from queuescope.shared.base.resources import load_queries
from queuescope.shared.protocol.messages import label

_MAY_REPEAT = (
    "The broker restarted, or refused a part of a batch, while this ran. No message is lost, but one batch of "
    "up to 1,000 may now exist twice."
)
_ROLLBACK = (
    "The broker has lost recent writes, as it does in a restart from a snapshot, a failover or an eviction."
)
_CHECK_SECONDS = 1
# The columns that an `Operation` shows as they are.
_COPIED = (
    *("kind", "state", "phase", "queue", "target", "permanent", "username", "created_at", "finished_at"),
    *("total", "undo_of", "undone_by"),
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
    row = await find_operation(context, operation_id)
    operation = describe(context, row)
    with suppress(BrokerUnavailable, TimeoutError):
        await asyncio.wait_for(check_against_broker(context, row, operation), _CHECK_SECONDS)
    return operation


async def check_against_broker(context: Context, row: Record, operation: Operation) -> int:
    """Notices a rollback that came after a removal or its undo had ended. Returns how many an undo would try."""
    removal = await find_operation(context, row["undo_of"]) if row["undo_of"] else row
    trash = await read_trashed_chunks(context, removal["id"]) if row["finished_at"] else []
    if not any(chunk.has_anchors for chunk in trash) or _trash_has_expired(context, removal):
        return int(row["in_trash"])
    receipt = await context.broker.purge.read_receipt(removal["id"])
    back = [(receipt or {}).get(chunk.number, 0) for chunk in trash]
    if missing := sum(max(chunk.restored - count, 0) for chunk, count in zip(trash, back, strict=True)):
        operation.warnings.append(
            f"{_ROLLBACK} It no longer has {missing:,} of the messages that were put back. Undo the removal again: "
            "that puts back those that neither wait nor are recorded as taken by a worker."
        )
        operation.can_undo = removal is row
    elif receipt is None:
        operation.warnings.append(
            f"{_ROLLBACK} Some of the removed messages may be in the queue again. An undo leaves those out."
        )
    return sum(chunk.size for chunk in trash) - sum(back)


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
    affected = row["affected"] - row["skipped"]
    operation = Operation(
        **{name: row[name] for name in _COPIED},
        operation_id=row["id"],
        error=row["error"] or row["trouble"],
        scanned=min(row["scanned"], row["total"]),
        progress=_progress(row),
        matched=affected + row["missed"],
        affected=affected,
        messages_lost=row["lost"],
        marking_is_best_guess=row["is_best_guess"],
    )
    if row["task_name"] or row["q"]:
        q = displayable(row["q"], 500) if row["q"] and affected else None
        operation.filter = MessageFilter(task_name=row["task_name"], q=q)
    if row["rolled_back"]:
        operation.warnings.append(f"{_ROLLBACK} The operation noticed, and counts no message twice.")
    if row["lost"]:
        operation.warnings.append(
            f"The broker lost {row['lost']:,} more before they were recorded. They are in no count here, "
            "and no undo can bring them back."
        )
    KINDS[row["kind"]].report(row, operation)
    if row["may_repeat"]:
        operation.warnings.append(_MAY_REPEAT)
    if row["in_trash"] and row["finished_at"] and not row["undone_by"]:
        if hours := context.settings.trash_retention_hours:
            operation.undo_expires_at = row["finished_at"] + timedelta(hours=hours)
        operation.can_undo = not _trash_has_expired(context, row)
    return operation


def _trash_has_expired(context: Context, row: Record) -> bool:
    hours = context.settings.trash_retention_hours
    return bool(hours and row["finished_at"] + timedelta(hours=hours) <= now())


def _progress(row: Record) -> float:
    if row["phase"] == "broker":
        return float(round(min(row["scanned"] / max(row["total"], 1), 1) / 2, 3))
    return float(round(0.5 + row["chunks_marked"] / max(row["chunks"], 1) / 2, 3)) if row["phase"] else 1.0
