"""The `matching` query, which every list, count and search of runs starts with."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

import orjson

from queuescope.api.features.runs.search_terms import Terms
from queuescope.shared.base.database import Database
from queuescope.shared.base.resources import load_queries

# Counting stops here, and an estimate takes over.
EXACT_TOTAL = 10_000
# Among the rest, those that no index gives in order of time.
_UNORDERED = ("name_like", "root", "ended_from", "ended_to")

queries = load_queries(__file__, "runs")


class Conditions(NamedTuple):
    """$1 to $8 of the query. The times are of when a run was first seen."""

    statuses: Sequence[str] | None
    task_name: str | None
    queue: str | None
    worker: str | None
    search: Terms | None
    since: datetime | None
    until: datetime | None
    # A JSON object.
    rest: str


def matching_query(query: str) -> str:
    return queries["matching"] + query


def in_index_order(conditions: Conditions) -> Conditions:
    """Only the conditions whose runs an index gives newest first."""
    rest = {name: value for name, value in orjson.loads(conditions.rest).items() if name not in _UNORDERED}
    return conditions._replace(search=None, rest=orjson.dumps(rest).decode())


def needs_reading(conditions: Conditions) -> bool:
    """Whether no index gives the matches newest first."""
    return bool(conditions.search) or not set(_UNORDERED).isdisjoint(orjson.loads(conditions.rest))


def is_indexed_without_order(conditions: Conditions) -> bool:
    """Whether an index finds the runs that one of the other conditions leaves."""
    rest = orjson.loads(conditions.rest)
    if "root" in rest or (conditions.search and conditions.search.number_key):
        return True
    if conditions.search:
        return False
    has_prefix = not rest.get("name_like", "%").startswith("%")
    return has_prefix or "ended_from" in rest


async def are_few(database: Database, conditions: Conditions) -> bool:
    """Whether such an index leaves no more runs than are counted exactly."""
    if not is_indexed_without_order(conditions):
        return False
    count: int = await database.fetchval(matching_query(queries["count_some"]), *conditions, EXACT_TOTAL + 1)
    return count <= EXACT_TOTAL


async def start_of_affordable(database: Database, conditions: Conditions, runs: int) -> datetime | None:
    """How far back a query can go while it reads about so many runs. None if it can read all."""
    if await are_few(database, conditions):
        return None
    query = matching_query(queries["start_of_newest"])
    since: datetime | None = await database.fetchval(query, *in_index_order(conditions), runs)
    return since


async def estimate_total(database: Database, conditions: Conditions, count: int, read: int) -> int:
    """From `count` matches among the newest `read` runs. The planner knows nothing of searched text."""
    if not conditions.search:
        return max(await estimate(database, conditions), count)
    return round(count * max(await estimate(database, in_index_order(conditions)) / read, 1))


async def estimate(database: Database, conditions: Conditions) -> int:
    plan = await database.fetchval(queries["explain"] + matching_query(queries["all"]), *conditions)
    return int(orjson.loads(plan)[0]["Plan"]["Plan Rows"])
