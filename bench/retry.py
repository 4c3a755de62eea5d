"""Retrying failed runs from their kept messages: `python -m bench.retry [RUNS]`."""

import asyncio
import sys
import uuid

from bench.measuring import print_heading
from bench.operations import RabbitBench, running
from queuescope.shared.base.database import Database
from tests.retries.runs import drain, seed_failures
from tests.support.rabbit import RabbitServer
from tests.support.redis import RedisServer

_SEEDED_AT_ONCE = 10_000


async def seed(database_url, count):
    async with Database(database_url) as database:
        for start in range(0, count, _SEEDED_AT_ONCE):
            await seed_failures(
                database, [str(uuid.uuid4()) for _ in range(min(count - start, _SEEDED_AT_ONCE))]
            )
        await database.execute("ANALYZE")


def main(count=100_000):
    print_heading(
        f"Retrying {count:,} failed runs",
        *("Action", "Time", "Target", "API peak", "CPU seconds: API / broker / PostgreSQL"),
    )
    for name, broker in (("Redis", RedisServer()), ("RabbitMQ", RabbitServer())):
        with running(broker) as (api, postgres, _):
            drain(broker.url)
            asyncio.run(seed(postgres.url, count))
            bench, failed = RabbitBench(api, broker, postgres), {"status": "failed"}
            with bench.row(f"Preview on {name}"):
                assert bench.operate("/api/tasks/retry-bulk", filter=failed, dry_run=True)["count"] == count
            with bench.row(f"Retry on {name}", "30 s"):
                assert bench.operate("/api/tasks/retry-bulk", filter=failed)["count"] == count
            assert [queue["depth"] for queue in bench.get("/api/queues")["queues"]] == [count]


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
