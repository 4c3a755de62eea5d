"""Workflows on a long history: `python -m bench.workflows [RUNS]`."""

import asyncio
import json
import sys
import time
import uuid

from bench.measuring import Requests, durable_postgres, print_heading, print_row
from bench.reads import time_routes
from bench.seed import seed_history
from queuescope.shared.base.database import Database
from tests.support.events import sent, store, whole_run
from tests.support.redis import RedisServer
from tests.support.services import ADMIN_TOKEN, Service
from tests.support.workers import make_producer

LARGE = 10_000
CHAINS = 20_000


def new_ids(count):
    return [str(uuid.uuid4()) for _ in range(count)]


def under(events, root, parent):
    return [each | {"root_id": root, "parent_id": parent} if "root_id" in each else each for each in events]


async def add_workflows(database_url):
    """Chains of three, of which a tenth failed and a tenth wait, and two large groups. Gives an id of each kind."""
    began, events = time.time() - 7_200, []
    for number in range(CHAINS):
        (first, second, third), at = new_ids(3), began + number / 10
        error = "TimeoutError()" if number % 10 == 0 else None
        last = [sent(third, at + 4)] if number % 10 == 1 else whole_run(third, at + 4, error=error)
        events += (
            whole_run(first, at) + under(whole_run(second, at + 2), first, first) + under(last, first, second)
        )
        if error:
            failed = first
    root, *members = new_ids(LARGE)
    events += whole_run(root, began)
    for number, member in enumerate(members):
        events += under(whole_run(member, began + 2 + number / 100), root, root)
    (group, callback), roots = new_ids(2), new_ids(LARGE - 1)
    for number, member in enumerate(roots):
        events += whole_run(member, began + number / 100)
    events += under(whole_run(callback, began + 200), roots[-1], roots[-1])
    async with Database(database_url) as database:
        for start in range(0, len(events), 20_000):
            await store(database, events[start : start + 20_000])
        tie = "INSERT INTO run_groups (task_id, group_id, chord_id) SELECT unnest($1::text[]), $2, $3"
        await database.execute(tie, roots, group, callback)
        await database.execute("VACUUM ANALYZE")
    return {
        "A chain that failed": (failed, 3),
        f"A task that sent a group, {LARGE:,} runs": (root, LARGE),
        f"A top-level chord, {LARGE:,} runs": (roots[0], LARGE),
    }


def add_stuck_chains(redis_url):
    with make_producer(redis_url) as app:
        for _ in range(2_000):
            (app.signature("app.first", queue="nobody") | app.signature("app.second")).delay()


def main(runs):
    with durable_postgres() as postgres, RedisServer() as redis:
        postgres.databases.create_template()
        database_url = postgres.databases.create()
        asyncio.run(seed_history(database_url, runs, with_figures=False))
        samples = asyncio.run(add_workflows(database_url))
        add_stuck_chains(redis.url)
        settings = {"broker_url": redis.url, "database_url": database_url, "admin_token": ADMIN_TOKEN}
        with Service("sampler", **settings), Service("api", **settings) as api:
            requests = Requests(api.url)
            paths = {
                "The list": ["/api/workflows", "/api/workflows?status=failed", "/workflows"],
                **{
                    title: [f"/api/workflows/{task_id}", f"/workflow?id={task_id}", f"/task?id={task_id}"]
                    for title, (task_id, _) in samples.items()
                },
            }
            for task_id, count in samples.values():
                assert len(json.loads(requests.get(f"/api/workflows/{task_id}"))["runs"]) == count
            print_heading(f"Workflows beside {runs:,} runs", "", "Path", "First call ms", "Median ms")
            for title, some in paths.items():
                for path, first_ms, ms in time_routes(requests, some):
                    shown = path.replace(samples[title][0], "ID") if title in samples else path
                    print_row(title, shown, f"{first_ms:.1f}", f"{ms:.1f}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10_000_000)
