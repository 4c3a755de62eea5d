"""The runs of held messages."""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from queuescope.shared.base.database import Database
from queuescope.shared.base.resources import load_queries

_queries = load_queries(__file__, "held")


class HeldRun(NamedTuple):
    task_id: str
    status: str
    last_event_at: datetime
    cancel_requested_at: datetime | None


async def find_held_runs(database: Database, task_ids: Iterable[str]) -> dict[str, HeldRun]:
    return {row[0]: HeldRun(*row) for row in await database.fetch(_queries["list_runs"], list(task_ids))}
