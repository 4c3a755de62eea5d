"""Reads sums of the rollups over any range, from the trends and from what is not yet in them."""

from collections.abc import Sequence
from typing import Any, Literal

from queuescope.shared.base.database import Database
from queuescope.shared.base.resources import load_queries
from queuescope.shared.runs.grains import Grains, stretches

_queries = load_queries(__file__, "trends")

Sums = Literal["by_queue", "by_task_name", "sizes", "by_time", "by_time_and_task_name"]
_GROUPS: dict[Sums, str] = {
    "by_queue": "queue",
    "by_task_name": "task_name",
    "sizes": "queue",
    "by_time": "slot",
    "by_time_and_task_name": "slot, task_name",
}


async def read_grains(database: Database) -> Grains:
    return Grains(
        {row["span_seconds"]: row["whole_since"] for row in await database.fetch(_queries["grains"])}
    )


async def read_sums(
    database: Database,
    sums: Sums,
    bounds: Sequence[int],
    *,
    queue: str | None = None,
    task_name: str | None = None,
) -> Sequence[Any]:
    """From the first bound to the last. In the sums by time, `slot` 0 lies between the first two."""
    if not (wanted := stretches(bounds)):
        return []
    if task_name is not None or "task_name" in _GROUPS[sums]:
        scope = "task"
    else:
        scope = "all" if queue is None and sums == "by_time" else "queue"
    statement = _queries["spans"].replace("{by}", _GROUPS[sums]) + _queries[sums]
    return await database.fetch(statement, *zip(*wanted, strict=True), scope, queue, task_name, bounds)
