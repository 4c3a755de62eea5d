"""Learning and listing schedules on a long history: `python -m bench.schedules [RUNS [NAMES]]`."""

import asyncio
import json
import random
import sys
import time
from functools import partial
from itertools import accumulate

from bench.measuring import Requests, durable_postgres, median_ms, print_heading, print_row
from bench.seed import seed_history
from queuescope.sampler.jobs.rollups import absorb_tallies
from queuescope.sampler.schedules.job import ScheduleKeeper
from queuescope.shared.base.database import Database
from tests.support import events
from tests.support.redis import RedisServer
from tests.support.services import ADMIN_TOKEN, Service

RUNS_PER_NAME, NAMES_AT_ONCE = 20, 200
TARGET_MS = 100


async def add_names(database, names):
    """Every other name runs hourly, and the rest at random."""
    chance, end = random.Random(1), time.time()
    for first in range(0, names, NAMES_AT_ONCE):
        batch = []
        for number in range(first, min(first + NAMES_AT_ONCE, names)):
            gaps = [chance.expovariate(1 / 3600) if number % 2 else 3600 for _ in range(RUNS_PER_NAME)]
            for turn, age in enumerate(accumulate(gaps)):
                batch += events.whole_run(
                    f"run-{number}-{turn}", end + 1800 * (1 - number % 2) - age, name=f"app.task{number}"
                )
        await events.store(database, batch)
        await absorb_tallies(database)


async def learn(database_url, runs, names):
    await seed_history(database_url, runs)
    async with Database(database_url) as database:
        await add_names(database, names)
        await database.execute("ANALYZE")
        keeper, studied, began = ScheduleKeeper(database), 0, time.perf_counter()
        while count := await keeper.study_some():
            studied += count
        each_ms, began = (time.perf_counter() - began) * 1000 / studied, time.perf_counter()
        await keeper.study_some()
        return each_ms, (time.perf_counter() - began) * 1000


def main(runs=10_000_000, names=20_000):
    with durable_postgres() as postgres, RedisServer() as redis:
        postgres.databases.create_template()
        database_url = postgres.databases.create()
        each_ms, idle_ms = asyncio.run(learn(database_url, runs, names))
        print_heading(f"Schedules at {runs:,} runs and {names:,} task names", "", "ms", "Target ms")
        print_row("Studying one task name", f"{each_ms:.1f}", "")
        print_row("A round with nothing to study", f"{idle_ms:.1f}", "")
        with Service("api", broker_url=redis.url, database_url=database_url, admin_token=ADMIN_TOKEN) as api:
            requests = Requests(api.url)
            assert json.loads(requests.get("/api/schedules"))["total"] >= names // 2
            for path in ("/api/schedules", "/schedules"):
                print_row(f"`{path}`", f"{median_ms(partial(requests.get, path)):.1f}", TARGET_MS)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
