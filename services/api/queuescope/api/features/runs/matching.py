"""The `matching` query, which every list, count and search of runs starts with."""

from collections.abc import Mapping
from typing import Any

import orjson

from queuescope.shared.base.database import Database
from queuescope.shared.base.resources import load_queries

# Counting stops here, and an estimate takes over.
EXACT_TOTAL = 10_000
# Positions among its arguments.
SEARCH, FROM, TO = 4, 5, 6

queries = load_queries(__file__, "runs")


def matching_query(query: str) -> str:
    return queries["matching"] + query


def replaced(arguments: list[Any], changes: Mapping[int, Any]) -> list[Any]:
    return [changes.get(position, value) for position, value in enumerate(arguments)]


async def estimate(database: Database, arguments: list[Any]) -> int:
    plan = await database.fetchval(queries["explain"] + matching_query(queries["all"]), *arguments)
    return int(orjson.loads(plan)[0]["Plan"]["Plan Rows"])
