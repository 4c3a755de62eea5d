"""Trends, comparisons and Insights over a month of rollups: `python -m bench.trends [RUNS_A_WEEK [DAYS]]`.

These read no runs at this size, so only the rollups are made, as finely as a sampler would have kept them.
"""

import asyncio
import sys
import time

import numpy as np

from bench.measuring import Requests, durable_postgres, print_heading, print_row
from bench.reads import time_routes
from bench.stream import QUEUES, TASK_NAMES
from bench.systems import Queuescope
from queuescope.api.features.insights.ranges import moment_at
from queuescope.sampler.jobs.rollups import merge_old_rollups
from queuescope.shared.base.database import Database
from queuescope.shared.runs.figures import COUNTS, DURATIONS
from queuescope.shared.runs.percentiles import buckets_of, compact, pack
from tests.support.redis import RedisServer

DAY = 86_400
COLUMNS = ("ends_at", "span_seconds", "queue", "task_name", *COUNTS, *DURATIONS)


def rollups(runs_a_week, days):
    """Of a month, the last two days are in spans of five minutes, and the last four hours in minutes."""
    chance, now = np.random.default_rng(1), int(time.time())
    hour = now // 3600 * 3600
    fives_since, minutes_since = hour - days * 24 // 15 * 3600, hour - days // 7 * 3600
    for span, start, end in (
        (3600, hour - days * DAY, fives_since),
        (300, fives_since, minutes_since),
        (60, minutes_since, now),
    ):
        runs = max(round(runs_a_week / (7 * DAY) * span / len(TASK_NAMES)), 1)
        counts = dict.fromkeys(COUNTS, 0) | {"sent": runs, "started": runs, "failed": runs // 50}
        counts["succeeded"] = runs - counts["failed"]
        drawn = [
            compact(pack(buckets_of(np.exp(chance.uniform(-6, 2, runs))), np.ones(runs))) for _ in range(500)
        ]
        for ends_at in range(start + span, end + span, span):
            for index, name in enumerate(TASK_NAMES):
                histograms = [drawn[each] for each in chance.integers(len(drawn), size=len(DURATIONS))]
                yield (
                    moment_at(ends_at),
                    span,
                    QUEUES[index % len(QUEUES)],
                    name,
                    *counts.values(),
                    *histograms,
                )


async def seed(database_url, runs_a_week, days):
    async with Database(database_url) as database:
        async with database.connection() as connection:
            await connection.copy_records_to_table(
                "rollups", records=rollups(runs_a_week, days), columns=COLUMNS
            )
        await merge_old_rollups(database)
        await database.execute(
            "UPDATE installation SET covered = tstzmultirange(tstzrange(now() - $1 * interval '1 day', now()))",
            days,
        )
        await database.execute("VACUUM ANALYZE rollups, trends")


def paths():
    one = f"&task_name={TASK_NAMES[0]}"
    for hours, narrowed in (
        (1, ""),
        (24, ""),
        (48, ""),
        (168, ""),
        (720, ""),
        (168, one),
        (720, "&queue=mail"),
    ):
        for path in ("/api/trends", "/insights/trends", "/api/insights", "/insights"):
            # Fewer runs are read one by one for Insights, which bench.reads times.
            if hours > 1 or "trends" in path:
                yield f"{path}?hours={hours}{narrowed}"
    for at, hours in (("2h", 1), ("26h", 24), ("8d", 168), ("15d", 360)):
        for path in ("/api/trends/compare", "/insights/compare"):
            yield f"{path}?at={at}&hours={hours}"


def main(runs_a_week=10_000_000, days=30):
    with durable_postgres() as postgres, RedisServer() as redis:
        postgres.databases.create_template()
        database_url = postgres.databases.create()
        asyncio.run(seed(database_url, runs_a_week, days))
        with Queuescope(redis.url, database_url, postgres) as system, system.start("api") as api:
            timed = list(time_routes(Requests(api.url), paths()))
    print_heading(
        f"{days} days at {runs_a_week:,} runs a week, slowest first", "", "First call ms", "Median ms"
    )
    for title, first_ms, ms in sorted(timed, key=lambda row: -row[2]):
        print_row(title, f"{first_ms:.1f}", f"{ms:.1f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
