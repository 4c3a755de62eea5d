"""A scrape and the backlog route, with 200 queues and 1,000 task names: `python -m bench.metrics`."""

import asyncio
import json
import random
import statistics
import time
from contextlib import ExitStack

from bench.measuring import Requests, durable_postgres, median_ms, peak_megabytes, print_heading, print_row
from queuescope.shared.base.database import Database
from tests.metrics.scraping import Scrape
from tests.support.events import EventPublisher, as_messages, whole_run
from tests.support.rabbit import RabbitServer
from tests.support.redis import RedisServer
from tests.support.services import ADMIN_TOKEN, Service
from tests.support.waiting import block_until
from tests.support.workers import make_producer

QUEUES, TASK_NAMES, RUNS_PER_NAME = 200, 1_000, 5
SCRAPE_TARGET_MS, BACKLOG_TARGET_MS = 200, 10
BACKLOG = "/api/queues/queue7/backlog"


def fill(broker_url):
    """Each queue gets one waiting message, and each task name one failed run among its runs."""
    with make_producer(broker_url, task_send_sent_event=False) as app:
        for number in range(QUEUES):
            app.send_task("shop.waiting", queue=f"queue{number}")
    chance, events = random.Random(1), []
    for number in range(TASK_NAMES * RUNS_PER_NAME):
        events += whole_run(
            f"run{number}",
            time.time() - 200,
            wait=chance.uniform(0, 60),
            runtime=chance.uniform(0, 60),
            queue=f"queue{number % QUEUES}",
            name=f"shop.orders.tasks.task{number % TASK_NAMES}",
            error="ValueError()" if number < TASK_NAMES else None,
        )
    with EventPublisher(broker_url) as publisher:
        publisher.publish(as_messages(events))


def checked_scrape(requests):
    found = Scrape(requests.get("/metrics").decode())
    assert found.total("celery_task_runtime_count") == TASK_NAMES * RUNS_PER_NAME
    assert found.total("celery_task_failed_total") == TASK_NAMES
    assert found.total("celery_queue_length") == QUEUES
    assert found.total("queuescope_queue_wait_runs") == TASK_NAMES * RUNS_PER_NAME
    return found


async def rewrite_counters(database_url):
    """The API renders a row again once it has been written, whatever its values."""
    async with Database(database_url) as database:
        assert await database.execute("UPDATE counters SET updated_at = now()") == TASK_NAMES


def uncached_ms(requests, database_url):
    times = []
    for _ in range(9):
        asyncio.run(rewrite_counters(database_url))
        began = time.perf_counter()
        requests.get("/metrics")
        times.append((time.perf_counter() - began) * 1000)
    return statistics.median(times)


def measure(name, broker, postgres):
    settings = {
        "broker_url": broker.url,
        "database_url": postgres.databases.create(),
        "admin_token": ADMIN_TOKEN,
    }
    with ExitStack() as running:
        *_, api = [running.enter_context(Service(each, **settings)) for each in ("ingest", "sampler", "api")]
        fill(broker.url)
        requests = Requests(api.url)
        running.callback(requests.close)
        # A scraper has a token from the database, which costs more to check than the admin token.
        _, made = requests.send("/api/tokens", "POST", json.dumps({"name": "bench"}))
        requests.headers = {"Authorization": f"Bearer {json.loads(made)['token']}"}
        block_until(lambda: checked_scrape(requests), timeout=60, interval=2)
        backlog = json.loads(block_until(lambda: requests.get(BACKLOG)))
        assert backlog.items() >= {"ready": 1, "reserved": 0, "running": 0, "outstanding": 1}.items(), backlog
        for what, ms, target in (
            ("scrape, counters cached", median_ms(lambda: requests.get("/metrics"), 15), SCRAPE_TARGET_MS),
            (
                "scrape, uncached",
                uncached_ms(requests, settings["database_url"]),
                SCRAPE_TARGET_MS,
            ),
            ("backlog route", median_ms(lambda: requests.get(BACKLOG), 200), BACKLOG_TARGET_MS),
        ):
            print_row(name, what, f"{ms:.1f} ms", f"under {target} ms", "yes" if ms < target else "NO")
        found = checked_scrape(requests)
        size = f"{len(found.samples):,} series, {len(found.text) / 1e6:.1f} MB"
        return f"{name}: {size}; the API peaked at {peak_megabytes(api):.0f} MB."


def main():
    title = f"Metrics: {QUEUES} queues, {TASK_NAMES:,} task names"
    print_heading(title, "Broker", "Request", "Median", "Target", "Met")
    notes = []
    with durable_postgres() as postgres:
        postgres.databases.create_template()
        for name, server in (("Redis", RedisServer), ("RabbitMQ", RabbitServer)):
            with server() as broker:
                notes.append(measure(name, broker, postgres))
    print("", *notes, sep="\n")


if __name__ == "__main__":
    main()
