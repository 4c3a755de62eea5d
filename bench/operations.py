"""Looking inside and changing deep queues: `python -m bench.operations [REDIS_COUNT [RABBITMQ_COUNT]]`."""

import json
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

from bench.measuring import (
    Requests,
    cpu_seconds,
    durable_postgres,
    median_ms,
    peak_megabytes,
    print_heading,
    print_row,
)
from tests.support.backlog import Backlog
from tests.support.process import clean_environment
from tests.support.rabbit import RabbitServer
from tests.support.rabbit_backlog import RabbitBacklog
from tests.support.redis import RedisServer
from tests.support.services import ADMIN_TOKEN, Service
from tests.support.workers import make_producer

QUEUE = "/api/queues/celery"
GOOD, RUNAWAY = "shop.send_receipt", "shop.sync_stock"


class Bench:
    def __init__(self, api, broker, postgres):
        self.api, self.processes = api, (api, broker, postgres)
        self.requests = Requests(api.url)

    def get(self, path):
        return json.loads(self.requests.get(path))

    def operate(self, path, **body):
        response, answer = self.requests.send(path, "POST", json.dumps(body))
        assert response.status in (200, 202), answer
        operation = json.loads(answer)
        while operation["state"] == "running":
            time.sleep(0.1)
            operation = self.get(f"/api/operations/{operation['operation_id']}")
        assert operation["state"] == "done", operation
        return operation

    def command(self, *arguments):
        environment = clean_environment(QUEUESCOPE_URL=self.api.url, QUEUESCOPE_TOKEN=ADMIN_TOKEN)
        command = [sys.executable, "-m", "queuescope.cli", *arguments, "--json"]
        return json.loads(subprocess.run(command, env=environment, check=True, capture_output=True).stdout)

    def peak(self):
        return f"{peak_megabytes(self.api):.0f} MB"

    def cpu_since(self, before):
        used = zip(map(cpu_seconds, self.processes), before, strict=True)
        return " / ".join(f"{after - earlier:.1f}" for after, earlier in used)


class RabbitBench(Bench):
    @contextmanager
    def row(self, name, target=""):
        cpu_before, began = list(map(cpu_seconds, self.processes)), time.perf_counter()
        yield
        print_row(
            name, f"{time.perf_counter() - began:.2f} s", target, self.peak(), self.cpu_since(cpu_before)
        )


class RedisBench(Bench):
    def __init__(self, api, redis, postgres):
        super().__init__(api, redis, postgres)
        self.client = redis.client()

    @contextmanager
    def row(self, name, target="", empties_in_ms=None):
        """Times the block, while another client keeps asking for the queue's next message."""
        latencies, emptied, stop = [], [], threading.Event()

        def ask_meanwhile():
            requests = Requests(self.api.url)
            while not stop.wait(0.05):
                asked = time.perf_counter()
                requests.get(f"{QUEUE}/messages?limit=1")
                latencies.append((time.perf_counter() - asked) * 1000)
            requests.close()

        def watch_the_depth():
            while self.client.llen("celery") and not stop.wait(0.001):
                pass
            emptied.append((time.perf_counter() - began) * 1000)

        self.client.slowlog_reset()
        cpu_before, began = list(map(cpu_seconds, self.processes)), time.perf_counter()
        jobs = [ask_meanwhile, watch_the_depth] if empties_in_ms else [ask_meanwhile]
        threads = [threading.Thread(target=job) for job in jobs]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            seconds = time.perf_counter() - began
            stop.set()
            for thread in threads:
                thread.join()
        latencies.sort()
        others = f"{latencies[len(latencies) // 2]:.0f} / {latencies[-1]:.0f} ms" if latencies else ""
        cpu = self.cpu_since(cpu_before)
        print_row(name, f"{seconds:.2f} s", target, self.slowest_command(), others, self.peak(), cpu)
        if empties_in_ms:
            print_row(
                "… until the queue is empty", f"{emptied[0]:.0f} ms", f"{empties_in_ms} ms", "", "", "", ""
            )

    def slowest_command(self):
        slowest = max((entry["duration"] for entry in self.client.slowlog_get(10_000)), default=0)
        return f"{slowest / 1000:.1f} ms" if slowest else "under 1 ms"


def measure_redis(bench, backlog, half):
    client, count, task_ids = bench.client, 2 * half, backlog.fill([GOOD, RUNAWAY] * half)

    def front(length=3):
        return [each["task_id"] for each in bench.get(f"{QUEUE}/messages?limit={length}")["messages"]]

    print_heading(
        f"A Redis queue of {count:,} messages",
        *("Action", "Time", "Target", "Slowest Redis command (target 25 ms)"),
        *("Another request meanwhile, median / worst", "API peak (target 200 MB)"),
        "CPU seconds: API / Redis / PostgreSQL",
    )
    assert front(50) == task_ids[:50]
    client.slowlog_reset()
    first_page = median_ms(lambda: bench.requests.get(f"{QUEUE}/messages"))
    print_row("First page", f"{first_page:.1f} ms", "20 ms", bench.slowest_command(), "", bench.peak(), "")
    with bench.row("Census", "6 s"):
        assert [each["count"] for each in bench.get(f"{QUEUE}/census")["tasks"]] == [half, half]
    with bench.row("`queuescope census`", "6 s"):
        assert bench.command("census", "celery")["total"] == count
    for name, query, total in (
        ("an id", f"q={task_ids[-1]}", 1),
        ("a task name", f"task_name={RUNAWAY}", half),
        ("an argument that all have", "q=eu-west", count),
    ):
        with bench.row(f"Search for {name}", "6 s"):
            assert bench.get(f"{QUEUE}/messages?{query}")["total"] == total
    wanted = {"action": "delete", "filter": {"task_name": RUNAWAY}}
    with bench.row("Dry run of removing half"):
        assert bench.operate(f"{QUEUE}/messages/bulk", **wanted, dry_run=True)["matched"] == half
    with bench.row("Remove half, with trash and runs", "20 s"):
        removal = bench.operate(f"{QUEUE}/messages/bulk", **wanted)
    assert removal["affected"] == removal["runs_marked_revoked"] == client.llen("celery") == half
    assert front() == task_ids[:6:2]
    with bench.row("`queuescope undo` of that"):
        assert bench.command("undo", removal["operation_id"], "--yes")["messages_restored"] == half
    assert client.llen("celery") == count and front() == task_ids[:3]
    with bench.row("`queuescope remove` of half, whose runs are recorded", "20 s"):
        assert bench.command("remove", "celery", "--task", RUNAWAY, "--yes")["affected"] == half
    assert client.llen("celery") == half and front() == task_ids[:6:2]
    backlog.fill([RUNAWAY] * half)
    with bench.row("Purge, with trash and runs", empties_in_ms=100):
        purge = bench.operate(f"{QUEUE}/purge")
    assert purge["messages_removed"] == purge["runs_marked_revoked"] == count
    with bench.row("Undo of the purge"):
        bench.operate(f"/api/operations/{purge['operation_id']}/undo")
    assert client.llen("celery") == count and front() == task_ids[:6:2]


def measure_rabbitmq(bench, backlog, quarter, kind):
    count, task_ids = 4 * quarter, backlog.fill([GOOD, RUNAWAY, RUNAWAY, RUNAWAY] * quarter)
    queue = f"/api/queues/{backlog.queue}"
    print_heading(
        f"A {kind} RabbitMQ queue of {count:,} messages",
        *("Action", "Time", "Target", "API peak (target 200 MB)", "CPU seconds: API / RabbitMQ / PostgreSQL"),
    )
    with bench.row("Remove three quarters, with trash and runs", "15 s"):
        removal = bench.operate(f"{queue}/messages/bulk", action="delete", filter={"task_name": RUNAWAY})
    assert (removal["affected"], backlog.depth()) == (3 * quarter, quarter)
    with bench.row("Undo of that", "15 s"):
        bench.operate(f"/api/operations/{removal['operation_id']}/undo")
    with bench.row("Purge, with trash and runs", "15 s"):
        purge = bench.operate(f"{queue}/purge")
    assert (purge["messages_removed"], backlog.depth()) == (count, 0)
    with bench.row("Undo of the purge", "15 s"):
        bench.operate(f"/api/operations/{purge['operation_id']}/undo")
    with bench.row("Exact census"):
        assert bench.operate(f"{queue}/census")["affected"] == count
    assert backlog.drain_ids() == task_ids


@contextmanager
def running(broker):
    """Yields the API, PostgreSQL and a producer."""
    with (
        durable_postgres() as postgres,
        broker,
        make_producer(broker.url) as app,
        Service("api", broker_url=broker.url, database_url=postgres.url, admin_token=ADMIN_TOKEN) as api,
    ):
        yield api, postgres, app


def main(redis_count=1_000_000, rabbitmq_count=200_000):
    if redis_count:
        redis = RedisServer(config=["slowlog-log-slower-than 1000", "slowlog-max-len 10000"])
        with running(redis) as (api, postgres, app):
            measure_redis(RedisBench(api, redis, postgres), Backlog(redis.client(), app), redis_count // 2)
    if rabbitmq_count:
        with running(rabbit := RabbitServer()) as (api, postgres, app):
            for kind in ("classic", "quorum"):
                backlog = RabbitBacklog(app, kind, {"x-queue-type": kind})
                measure_rabbitmq(RabbitBench(api, rabbit, postgres), backlog, rabbitmq_count // 4, kind)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
