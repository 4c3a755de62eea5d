"""Sorts runs by runtime or by wait. No index holds either, so only so many of the newest runs are compared."""

from typing import Any

from queuescope.api.features.runs.matching import (
    EXACT_TOTAL,
    FROM,
    TO,
    estimate_total,
    in_index_order,
    is_indexed_without_order,
    matching_query,
    queries,
    replaced,
)
from queuescope.api.features.runs.searching import Cursor, Found, Place
from queuescope.api.web.inputs import Choice
from queuescope.shared.base.database import Database

SORTED_RUNS = 25_000


class Sort(Choice):
    NEWEST = "newest"
    RUNTIME = "runtime"
    WAIT = "wait"


async def sort_runs(
    database: Database, arguments: list[Any], sort: Sort, cursor: Cursor | None, limit: int, offset: int
) -> Found:
    """Longest first. A cursor holds the newest run that the first page saw, so later ones shift nothing."""
    if cursor:
        until = cursor.after.first_seen_at
        arguments, offset = replaced(arguments, {TO: min(until, arguments[TO] or until)}), cursor.passed
    since = None
    if not await _are_few(database, arguments):
        query = matching_query(queries["start_of_newest"])
        since = await database.fetchval(query, *in_index_order(arguments), SORTED_RUNS)
    within = replaced(arguments, {FROM: since or arguments[FROM]})
    rows = await database.fetch(matching_query(queries["longest"]), *within, sort, limit, offset)
    task_ids, count, newest = rows[0]
    following = Cursor(Place(newest, ""), offset + limit) if count > offset + limit else None
    total = await estimate_total(database, arguments, count, SORTED_RUNS) if since else count
    return Found(task_ids, total, bool(since), following, since)


async def _are_few(database: Database, arguments: list[Any]) -> bool:
    if not is_indexed_without_order(arguments):
        return False
    return (
        len(await database.fetch(matching_query(queries["some"]), *arguments, EXACT_TOTAL + 1)) <= EXACT_TOTAL
    )
