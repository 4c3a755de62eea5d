"""What waits in a queue according to the recorded runs, for a broker that cannot be read without harm."""

from dataclasses import dataclass, field

from asyncpg import Record

from queuescope.api.web.context import Context
from queuescope.shared.base.resources import load_queries
from queuescope.shared.protocol.entries import Selector

_ROWS_AT_ONCE = 5_000
_queries = load_queries(__file__, "recorded")


@dataclass
class Found:
    matched: int = 0
    cancelled: int = 0
    # Waiting messages with no run, or for a search with no recorded arguments.
    unrecorded: int = 0
    # Of the matches asked for, each with its position in the queue.
    page: list[tuple[int, str]] = field(default_factory=list)


async def find_waiting(
    context: Context, queue: str, depth: int, selector: Selector, offset: int = 0, limit: int = 0
) -> Found:
    """Workers take the oldest first, so of more runs than the queue is deep, the newest are the ones that wait."""
    if selector.selects_all:
        rows = await context.database.fetch(
            _queries["waiting"] + _queries["page"], queue, depth, offset, limit
        )
        recorded = await context.database.fetchval(_queries["waiting"] + _queries["count"], queue, depth)
        page = [(offset + at, row["task_id"]) for at, row in enumerate(rows)]
        return Found(recorded, unrecorded=depth - recorded, page=page)
    found, position = Found(unrecorded=depth), 0
    reads_arguments = bool(selector.search) and selector.show_args
    async with context.database.transaction() as connection:
        cursor = await connection.cursor(_queries["waiting"] + _queries["all"], queue, depth, reads_arguments)
        while rows := await cursor.fetch(_ROWS_AT_ONCE):
            for row in rows:
                is_match = _matches(selector, row)
                is_known = row["task_name"] is not None and not (reads_arguments and row["args"] is None)
                found.unrecorded -= is_match or is_known
                if is_match:
                    if offset <= found.matched < offset + limit:
                        found.page.append((position, row["task_id"]))
                    found.matched += 1
                    found.cancelled += row["is_cancelled"]
                position += 1
    return found


async def count_waiting(context: Context, queue: str, depth: int, most_names: int) -> list[Record]:
    """The task names, each with its count and how many of those are cancelled."""
    return await context.database.fetch(_queries["waiting"] + _queries["by_name"], queue, depth, most_names)


def _matches(selector: Selector, row: Record) -> bool:
    headers = {"argsrepr": row["args"] or "", "kwargsrepr": row["kwargs"] or ""}
    return selector.selects_envelope((row["task_id"], row["task_name"]), {"headers": headers})
