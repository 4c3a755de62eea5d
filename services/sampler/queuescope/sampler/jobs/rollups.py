"""Keeps the rollups and counters up to date, and merges old rollups into longer spans."""

from collections.abc import Mapping
from typing import Any

import msgpack
import orjson

from queuescope.sampler.jobs.trends import add_earlier_history, add_to_trends, add_up
from queuescope.sampler.tally_sums import MINUTE_SECONDS, Labels, sum_tallies
from queuescope.shared.base.database import Connection, Database
from queuescope.shared.base.resources import load_queries
from queuescope.shared.protocol.routing import is_task_queue
from queuescope.shared.runs.figures import COUNTS, DURATIONS

# (span, the longer span that it is merged into, at what age), in seconds.
TIERS = ((MINUTE_SECONDS, 300, 20 * 60), (300, 3600, 2 * 3600), (3600, 86_400, 2 * 86_400))
_TALLY_BYTES = 3 * 1024 * 1024
_MOST_ROUNDS = 20
_GROUPS_PER_MERGE = 200

_queries = load_queries(__file__, "rollups")
_sightings = load_queries(__file__, "watching")


async def absorb_tallies(database: Database) -> None:
    """Each round takes its tallies and adds them in one transaction, so a crash counts nothing twice."""
    for _ in range(_MOST_ROUNDS):
        async with database.transaction() as connection:
            await connection.execute(_queries["lock"])
            bodies = [row["body"] for row in await connection.fetch(_queries["take_tallies"], _TALLY_BYTES)]
            if not bodies:
                return
            sums = sum_tallies([row for body in bodies for row in msgpack.unpackb(body, use_list=False)])
            await _add_rollups(connection, MINUTE_SECONDS, sums.rollups)
            await _add_counters(connection, sums.counters)
            queues = sorted(filter(is_task_queue, sums.queues))
            await connection.execute(_sightings["note_sightings"], queues, ["runs"] * len(queues))


async def merge_old_rollups(database: Database) -> None:
    # First, so that no merge mixes a rollup that is in the trends with one that is not.
    is_behind = True
    while is_behind:
        async with database.transaction() as connection:
            await connection.execute(_queries["lock"])
            is_behind = await add_earlier_history(connection)
    for span, longer_span, age in TIERS:
        while True:
            async with database.transaction() as connection:
                await connection.execute(_queries["lock"])
                rows = await connection.fetch(_queries["take_old"], span, longer_span, age, _GROUPS_PER_MERGE)
                if span == MINUTE_SECONDS:
                    await add_to_trends(connection, rows)
                merged = add_up(((row["queue"], row["task_name"], row["ends"]), row) for row in rows)
                await _add_rollups(connection, longer_span, merged)
            if not rows:
                break


async def _add_rollups(
    connection: Connection, span_seconds: int, rollups: Mapping[tuple[str, str, int], dict[str, Any]]
) -> None:
    if rows := [(*key, *(values[name] for name in (*COUNTS, *DURATIONS))) for key, values in rollups.items()]:
        await connection.execute(_queries["add_rollups"], span_seconds, *zip(*rows, strict=True))


async def _add_counters(connection: Connection, changes: Mapping[Labels, dict[str, float]]) -> None:
    if not changes:
        return
    rows = []
    for row in await connection.fetch(_queries["read_counters"], *zip(*changes, strict=True)):
        totals, exported = row["totals"], row["exported"]
        for name, change in changes[row["queue"], row["task_name"]].items():
            totals[name] = totals.get(name, 0) + change
            if totals[name] > exported.get(name, 0):
                exported[name] = totals[name]
        rows.append(
            (row["queue"], row["task_name"], orjson.dumps(totals).decode(), orjson.dumps(exported).decode())
        )
    await connection.execute(_queries["write_counters"], *zip(*rows, strict=True))
