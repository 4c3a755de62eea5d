"""How soon a starving worker is named, and how long what-if takes: `python -m bench.doctor`."""

import asyncio
import json
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np

from bench.measuring import Requests, durable_postgres, median_ms, print_heading, print_row
from queuescope.shared.base.database import Database
from tests.support.postgres import Databases
from tests.support.process import clean_environment
from tests.support.rabbit import RabbitServer
from tests.support.redis import RedisServer
from tests.support.services import ADMIN_TOKEN, SERVICES, Service
from tests.support.waiting import block_until
from tests.support.workers import Worker, make_producer

NAMED_TARGET_SECONDS, WHAT_IF_TARGET_SECONDS = 15, 3
# One starts to starve each second, so together they meet every phase of the five-second poll.
QUEUES = [f"queue{number}" for number in range(5)]
HELD_PER_QUEUE = 3
RUNS = 100_000
REPEATS = 3
# Fifty minutes of work that keeps the two workers' six slots about two thirds busy.
INSERT_RUNS = """
INSERT INTO live_runs (first_seen_at, last_event_at, history, task_id, status, task_name, queue, started_at,
                  runtime_seconds, wait_seconds)
SELECT at, at, '\\x90', gen_random_uuid(), 'succeeded', CASE WHEN n % 100 = 0 THEN 'report' ELSE 'hook' || n % 9 END,
       $1, at, CASE WHEN n % 100 = 0 THEN 6 ELSE 0.06 END * (0.5 + random()), 0
FROM generate_series(1, $2) AS n, LATERAL (SELECT now() - n * interval '0.03 s' AS at) AS moment
"""


class Deployment(ExitStack):
    """Queuescope with its default settings, a worker on every queue, and an idle one on none of them."""

    def start(self, broker_url, database_url):
        self.database_url = database_url
        settings = {"broker_url": broker_url, "database_url": database_url, "admin_token": ADMIN_TOKEN}
        services = {name: Service(name, **settings) for name in SERVICES}
        self.api = services["api"]
        self.full = Worker(broker_url, "full", QUEUES, concurrency=4)
        self.idle = Worker(broker_url, "idle", "other", concurrency=2)
        for group in (services.values(), (self.full, self.idle)):
            for process in group:
                self.callback(process.close)
                process.start(wait=False)
            for process in group:
                process.wait_ready()
        self.app = self.enter_context(make_producer(broker_url))
        self.requests = Requests(self.api.url)

    def get(self, path):
        return json.loads(self.requests.get(path))

    def fill_a_worker(self):
        for _ in range(4):
            self.app.send_task("tasks.sleep", (600,), queue=QUEUES[0])
        block_until(lambda: len(self.full.executions) == 4)
        for queue in QUEUES * HELD_PER_QUEUE:
            self.app.send_task("tasks.add", (1, 2), queue=queue)
        block_until(lambda: self.full.log.count("] received") == 4 + len(QUEUES) * HELD_PER_QUEUE)

    def seconds_until_named(self):
        """For each queue, from the moment at which the idle worker is told to consume it."""
        began, starved_at, seconds = time.monotonic(), {}, {}
        while len(seconds) < len(QUEUES):
            assert time.monotonic() < began + 60, f"Named only {seconds}"
            if len(starved_at) < min(time.monotonic() - began, len(QUEUES)):
                queue = QUEUES[len(starved_at)]
                starved_at[queue] = time.monotonic()
                self.app.control.add_consumer(queue, destination=[self.idle.hostname])
            for finding in self.get("/api/doctor")["findings"]:
                evidence = finding["evidence"]
                assert (finding["kind"], finding["worker"]) == ("prefetch_starvation", self.full.hostname)
                assert (evidence["held"], evidence["idle_workers"]) == (HELD_PER_QUEUE, {"idle@test": 2})
                assert [task["task_name"] for task in evidence["running"]] == ["tasks.sleep"] * 4
                seconds.setdefault(finding["queue"], time.monotonic() - starved_at[finding["queue"]])
            time.sleep(0.05)
        return list(seconds.values())

    def what_if_by_route(self):
        requests = Requests(self.api.url)
        _, body = requests.send(f"/api/queues/{QUEUES[0]}/what-if", "POST", "{}")
        requests.close()
        answer = json.loads(body)
        assert answer["runs"] - answer["unfinished"] == RUNS, answer["reason"]
        assert all(scenario["wait"] for scenario in answer["scenarios"]), answer

    def what_if_by_command(self):
        printed = subprocess.check_output(
            [sys.executable, "-m", "queuescope.cli", "doctor", "--what-if", QUEUES[0]],
            env=clean_environment(QUEUESCOPE_URL=self.api.url, QUEUESCOPE_TOKEN=ADMIN_TOKEN),
            text=True,
        )
        assert "give_back" in printed and "Does not apply" not in printed, printed

    def queue_list_ms(self, until):
        times = []
        while not until():
            began = time.perf_counter()
            self.requests.get("/api/queues")
            times.append((time.perf_counter() - began) * 1000)
            time.sleep(0.02)
        return times


def verdict(seconds, target):
    return f"under {target} s: {'yes' if seconds < target else '**no**'}"


def starve(deployment, broker_url, database_url):
    deployment.start(broker_url, database_url)
    deployment.fill_a_worker()
    return deployment.seconds_until_named()


async def store_runs(database_url):
    async with Database(database_url) as database:
        await database.execute(INSERT_RUNS, QUEUES[0], RUNS)
        await database.execute("ANALYZE live_runs")


def time_what_if(deployment, threads):
    asyncio.run(store_runs(deployment.database_url))
    print_heading(f"What-if on {RUNS:,} stored runs, all default scenarios", "Through", "Median s", "Target")
    ends = time.monotonic() + 1
    latencies = {"no replay": deployment.queue_list_ms(lambda: time.monotonic() > ends)}
    timing = threads.submit(median_ms, deployment.what_if_by_route, REPEATS)
    latencies["replays, one after another"] = deployment.queue_list_ms(timing.done)
    for way, ms in (
        ("HTTP", timing.result()),
        ("the command", median_ms(deployment.what_if_by_command, REPEATS)),
    ):
        print_row(way, f"{ms / 1000:.2f}", verdict(ms / 1000, WHAT_IF_TARGET_SECONDS))
    print_heading("GET /api/queues meanwhile", "During", "Requests", "p50 ms", "p99 ms", "Slowest ms")
    for during, times in latencies.items():
        print_row(during, len(times), *(f"{ms:.1f}" for ms in np.percentile(times, (50, 99, 100))))


def main():
    with (
        durable_postgres() as postgres,
        RedisServer() as redis,
        RabbitServer() as rabbit,
        Deployment() as on_redis,
        Deployment() as on_rabbit,
        ThreadPoolExecutor() as threads,
    ):
        databases = Databases(postgres.url)
        databases.create_template()
        trials = {
            "Redis": threads.submit(starve, on_redis, redis.url, databases.create()),
            "RabbitMQ": threads.submit(starve, on_rabbit, rabbit.create_vhost(), databases.create()),
        }
        print_heading("Until a starving worker is named", "Broker", "Median s", "Slowest s", "Target")
        for broker, trial in trials.items():
            median, slowest = statistics.median(trial.result()), max(trial.result())
            print_row(broker, f"{median:.1f}", f"{slowest:.1f}", verdict(slowest, NAMED_TARGET_SECONDS))
        on_rabbit.close()
        time_what_if(on_redis, threads)


if __name__ == "__main__":
    main()
