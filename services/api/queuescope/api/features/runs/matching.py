"""The `matching` query, which every list, count and search of runs starts with."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

import orjson

from queuescope.shared.base.database import Database
from queuescope.shared.base.resources import load_queries

# Counting stops here, and an estimate takes over.
EXACT_TOTAL = 10_000
# Positions among its arguments.
SEARCH, FROM, TO, REST = 4, 5, 6, 7
_NUMBER_KEY = 2
# Among the rest, those that no index gives in order of time.
_UNORDERED = ("name_like", "root", "ended_from", "ended_to")

queries = load_queries(__file__, "runs")


def matching_query(query: str) -> str:
    return queries["matching"] + query


def replaced(arguments: list[Any], changes: Mapping[int, Any]) -> list[Any]:
    return [changes.get(position, value) for position, value in enumerate(arguments)]


def in_index_order(arguments: list[Any]) -> list[Any]:
    """Only the conditions whose runs an index gives newest first."""
    rest = {name: value for name, value in orjson.loads(arguments[REST]).items() if name not in _UNORDERED}
    return replaced(arguments, {SEARCH: None, REST: orjson.dumps(rest).decode()})


def needs_reading(arguments: list[Any]) -> bool:
    """Whether no index gives the matches newest first."""
    return bool(arguments[SEARCH]) or not set(_UNORDERED).isdisjoint(orjson.loads(arguments[REST]))


def is_indexed_without_order(arguments: list[Any]) -> bool:
    """Whether an index finds the runs that one of the other conditions leaves."""
    rest = orjson.loads(arguments[REST])
    if "root" in rest or (arguments[SEARCH] and arguments[SEARCH][_NUMBER_KEY]):
        return True
    if arguments[SEARCH]:
        return False
    has_prefix = not rest.get("name_like", "%").startswith("%")
    return has_prefix or "ended_from" in rest


async def are_few(database: Database, arguments: list[Any]) -> bool:
    """Whether such an index leaves no more runs than are counted exactly."""
    if not is_indexed_without_order(arguments):
        return False
    count: int = await database.fetchval(matching_query(queries["count_some"]), *arguments, EXACT_TOTAL + 1)
    return count <= EXACT_TOTAL


async def start_of_affordable(database: Database, arguments: list[Any], runs: int) -> datetime | None:
    """How far back a query can go while it reads about so many runs. None if it can read all."""
    if await are_few(database, arguments):
        return None
    query = matching_query(queries["start_of_newest"])
    since: datetime | None = await database.fetchval(query, *in_index_order(arguments), runs)
    return since


async def estimate_total(database: Database, arguments: list[Any], count: int, read: int) -> int:
    """From `count` matches among the newest `read` runs. The planner knows nothing of searched text."""
    if not arguments[SEARCH]:
        return max(await estimate(database, arguments), count)
    return round(count * max(await estimate(database, in_index_order(arguments)) / read, 1))


async def estimate(database: Database, arguments: list[Any]) -> int:
    plan = await database.fetchval(queries["explain"] + matching_query(queries["all"]), *arguments)
    return int(orjson.loads(plan)[0]["Plan"]["Plan Rows"])
