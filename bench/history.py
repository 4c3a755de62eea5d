"""Bytes a run, pruning and conversion: `python -m bench.history [--runs N] [PART ...]`."""

import argparse
import asyncio
import time
from contextlib import contextmanager

from bench.measuring import cpu_seconds, durable_postgres, print_heading, print_row
from bench.seed import history_bytes, seed_history, seed_schema_5
from bench.stream import Stream
from bench.systems import Queuescope, measure, query
from queuescope.shared.base.database import Database
from queuescope.shared.runs.pruning import prune_runs
from queuescope.shared.runs.segments import KINDS
from tests.support.redis import RedisServer
from tests.support.waiting import block_until

# The sampler tends the tables this often.
TENDING_SECONDS = 10


@contextmanager
def new_database(postgres, migrated=True):
    url = postgres.databases.create(migrated)
    try:
        yield url
    finally:
        postgres.databases.drop(url)


def size(postgres, runs):
    """Through the services, so that the indexes are as loose as they get in use."""
    print_heading("Bytes a run, with indexes and bloat", "Tasks", "Runs", "Bytes a run")
    for title, per_second, long in (("quick", 30_000, False), ("long", 15_000, True)):
        with (
            RedisServer() as redis,
            new_database(postgres) as url,
            Queuescope(redis.url, url, postgres) as system,
        ):
            result = measure(system, redis, Stream(redis.url, runs * 2, per_second, long))
            assert not result.lost_runs
            time.sleep(TENDING_SECONDS + 2)
            print_row(title, f"{runs // 2:,}", f"{history_bytes(url) / (runs // 2):.0f}")


def pruning(postgres, runs):
    async def prune(url):
        async with Database(url) as database:
            return await prune_runs(database, dict.fromkeys(KINDS, 2 * 86_400))

    print_heading("Pruning a week down to two days", "Runs stored", "Runs pruned", "ms", "CPU ms", "MB freed")
    for stored in (runs, runs * 2):
        with new_database(postgres) as url:
            asyncio.run(seed_history(url, stored, with_figures=False))
            before, cpu, began = history_bytes(url), cpu_seconds(postgres), time.perf_counter()
            pruned = asyncio.run(prune(url))
            costs = time.perf_counter() - began, cpu_seconds(postgres) - cpu
            freed = (before - history_bytes(url)) / 1e6
            print_row(
                f"{stored:,}", f"{pruned:,}", *(f"{each * 1000:.0f}" for each in costs), f"{freed:,.0f}"
            )


def conversion(postgres, runs):
    """Events arrive throughout, and the sampler that converts is killed on the way."""
    columns = ("Runs", "Seconds", "MB before", "MB after", "Old runs lost", "New runs lost")
    print_heading("Converting schema 5, with one kill -9", *columns)
    with RedisServer() as redis, new_database(postgres, migrated=False) as url:
        asyncio.run(seed_schema_5(url, runs))
        before = query(url, "SELECT pg_total_relation_size('runs')")
        left = "SELECT (SELECT -runs FROM run_segments WHERE kind = 'unconverted')"
        began = time.perf_counter()
        with Queuescope(redis.url, url, postgres) as system:
            block_until(lambda: query(url, left), timeout=600)
            system.parts["sampler"][0].kill()
            system.parts["sampler"] = [system.start("sampler")]
            result = measure(system, redis, stream := Stream(redis.url, 40_000, 2_000))
            block_until(lambda: query(url, left) is None, timeout=86_400, interval=1)
        seconds = time.perf_counter() - began
        old = query(url, "SELECT count(DISTINCT task_id) FROM runs") - stream.runs + result.lost_runs
        megabytes = (f"{each / 1e6:,.0f}" for each in (before, history_bytes(url)))
        print_row(f"{runs:,}", f"{seconds:.0f}", *megabytes, runs - old, result.lost_runs)


PARTS = {"size": size, "pruning": pruning, "conversion": conversion}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--runs", type=int, default=1_000_000)
    options = parser.parse_args()
    with durable_postgres() as server:
        server.databases.create_template()
        for part in options.parts or PARTS:
            PARTS[part](server, options.runs)
