"""Sorts runs by runtime or by wait. No index holds either, so only so many of the newest runs are compared."""

from queuescope.api.features.runs.matching import (
    Conditions,
    estimate_total,
    matching_query,
    queries,
    start_of_affordable,
)
from queuescope.api.features.runs.searching import Cursor, Found, Place, up_to
from queuescope.api.web.inputs import Choice
from queuescope.shared.base.database import Database

SORTED_RUNS = 25_000


class Sort(Choice):
    NEWEST = "newest"
    RUNTIME = "runtime"
    WAIT = "wait"


async def sort_runs(
    database: Database, conditions: Conditions, sort: Sort, cursor: Cursor | None, limit: int, offset: int
) -> Found:
    """Longest first. A cursor holds the newest run that the first page saw, so later ones shift nothing."""
    conditions, offset = up_to(cursor, conditions), cursor.passed if cursor else offset
    since = await start_of_affordable(database, conditions, SORTED_RUNS)
    within = conditions._replace(since=since or conditions.since)
    rows = await database.fetch(matching_query(queries["longest"]), *within, sort, limit, offset)
    task_ids, count, newest = rows[0]
    following = Cursor(Place(newest, ""), offset + limit) if count > offset + limit else None
    total = await estimate_total(database, conditions, count, SORTED_RUNS) if since else count
    return Found(task_ids, total, bool(since), following, since)
