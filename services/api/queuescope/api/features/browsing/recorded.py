"""What waits in a queue according to the recorded runs, for a broker that cannot be read without harm."""

from dataclasses import dataclass, field
from typing import Any

from asyncpg import Record

from queuescope.api.web.context import Context
from queuescope.shared.base.resources import load_queries
from queuescope.shared.brokers.ports.browse import Waiting
from queuescope.shared.protocol.entries import Selector

_ROWS_AT_ONCE = 5_000
_queries = load_queries(__file__, "recorded")


@dataclass
class Found:
    matched: int = 0
    already_cancelled: int = 0
    # Waiting messages with no run, or for a search with arguments that are unrecorded or shortened.
    unrecorded: int = 0
    # The matches that were asked for. A run knows neither the size nor the priority of its message.
    page: list[Waiting] = field(default_factory=list)


async def find_waiting(
    context: Context, queue: str, depth: int, selector: Selector, offset: int = 0, limit: int = 0
) -> Found:
    """Workers take the oldest first, so of more runs than the queue is deep, the newest are the ones that wait."""
    if selector.selects_all:
        rows = await context.database.fetch(
            _queries["waiting"] + _queries["page"], queue, depth, offset, limit
        )
        recorded = await context.database.fetchval(_queries["waiting"] + _queries["count"], queue, depth)
        page = [_waiting(offset + at, row, selector) for at, row in enumerate(rows)]
        return Found(recorded, unrecorded=depth - recorded, page=page)
    found, position = Found(unrecorded=depth), 0
    reads_arguments = bool(selector.search) and selector.show_args
    async with context.database.transaction() as connection:
        cursor = await connection.cursor(_queries["waiting"] + _queries["all"], queue, depth)
        while rows := await cursor.fetch(_ROWS_AT_ONCE):
            for row in rows:
                is_match = selects_run(selector, row)
                is_known = row["task_name"] is not None and (not reads_arguments or _has_whole_arguments(row))
                found.unrecorded -= is_match or is_known
                if is_match and selector.skips_cancelled and row["is_cancelled"]:
                    found.already_cancelled += 1
                elif is_match:
                    if offset <= found.matched < offset + limit:
                        found.page.append(_waiting(position, row, selector))
                    found.matched += 1
                position += 1
    return found


async def count_waiting(context: Context, queue: str, depth: int | None, most_names: int) -> list[Record]:
    """The task names, each with its count and how many of those are cancelled."""
    return await context.database.fetch(_queries["waiting"] + _queries["by_name"], queue, depth, most_names)


def selects_run(selector: Selector, row: Record) -> bool:
    return selector.selects_envelope((row["task_id"], row["task_name"]), _envelope(row))


def _has_whole_arguments(row: Record) -> bool:
    """An action's search goes on into the body where Celery shortened the text."""
    return row["args"] is not None and not any("..." in (row[each] or "") for each in ("args", "kwargs"))


def _envelope(row: Record) -> dict[str, Any]:
    return {"headers": {"argsrepr": row["args"], "kwargsrepr": row["kwargs"]}}


def _waiting(position: int, row: Record, selector: Selector) -> Waiting:
    identity, envelope = (row["task_id"], row["task_name"]), _envelope(row)
    match = selector.explain(identity, envelope)
    return Waiting.of(position, identity, envelope, None, show_args=selector.show_args, match=match)
