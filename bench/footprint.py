"""What watching costs an awkward fleet and its broker: `python -m bench.footprint [PART...]`.

Each fleet is measured alone, and then again with Queuescope started beside it, under the same load. The parts are
idle, redis, rabbitmq and rabbitmq-4.
"""

import argparse
import json
import os
import re
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import psutil

from bench.measuring import Requests, print_heading, print_row
from tests.support.postgres import Databases, PostgresServer
from tests.support.process import REPOSITORY
from tests.support.rabbit import RabbitServer
from tests.support.redis import RedisServer
from tests.support.services import ADMIN_TOKEN, SERVICES, Service
from tests.support.waiting import block_until
from tests.support.workers import Worker, make_producer

CPU_TARGET_PERCENT, MEMORY_TARGET_MEGABYTES, IDLE_TARGET_COMMANDS = 1, 150, 10
# The first polls ask some questions only once.
WARM_UP_SECONDS = 10
QUEUE_LIFE_SECONDS = 6
MATRIX = Path(os.environ.get("BENCH_MATRIX", REPOSITORY / ".tools/matrix"))
ACCEPTS = {"accept_content": ["json", "pickle"]}
# By name, which is also its queue: the worker's options, and the Celery that it runs if that is installed.
FLEET = {
    # On RabbitMQ 4, Celery 5.7 takes one prefetch window of ETA tasks, and older ones about a window a second.
    "timers": ({"config": {"worker_prefetch_multiplier": 2000}}, "celery-5.6.2"),
    "pickled": ({"config": {}}, "celery-5.3.6"),
    "large": ({"config": {"worker_prefetch_multiplier": 8}, "pool": "threads"}, "celery-5.5.3"),
    "packed": ({"config": {"accept_content": ["msgpack"], "task_serializer": "msgpack"}}, None),
    "eventless": ({"config": {"worker_send_task_events": False}, "concurrency": 2}, None),
    "solo": ({"config": {}, "pool": "solo"}, None),
}
_TROUBLE = re.compile(r"(?:WARNING|ERROR|CRITICAL)/\w+\].{0,40}|\[(?:warning|error)\].{0,160}| # .{0,40}")


class Cost(NamedTuple):
    cpu_percent: dict[str, float]
    # Warnings and errors that appeared more than once.
    recurring: Counter
    # The broker's errors about the queues that come and go, which `recurring` leaves out.
    passing_errors: int
    # One reading a second.
    broker_megabytes: list[float]


def started(stack, processes):
    for process in processes:
        stack.callback(process.close)
        process.start(wait=False)
    for process in processes:
        process.wait_ready()
    return processes


def start_queuescope(stack, broker_url, databases):
    settings = {"broker_url": broker_url, "database_url": databases.create(), "admin_token": ADMIN_TOKEN}
    return started(stack, [Service(name, **settings) for name in SERVICES])[-1]


def make_worker(broker_url, name):
    options, celery = FLEET[name]
    config = ACCEPTS | options["config"]
    if broker_url.startswith("redis"):
        # Without a serializer that all accept, Queuescope would ask nothing there, and so cost nothing.
        config["accept_content"] = sorted({"json", *config["accept_content"]})
    python = MATRIX / (celery or "none") / "bin/python"
    with patch.dict(os.environ, {"TEST_CELERY_PYTHON": str(python)} if python.exists() else {}):
        return Worker(broker_url, name, name, **options | {"config": config})


def fill(app, workers, etas):
    for _ in range(etas):
        app.send_task("tasks.succeed", queue="timers", countdown=3000)
    for queue in ("pickled", "large"):
        app.send_task("tasks.sleep", (3000,), queue=queue)
    app.send_task("tasks.succeed", (None, {1, 2}), queue="pickled", serializer="pickle")
    for _ in range(5):
        app.send_task("tasks.succeed", (None, "x" * 2_000_000), queue="large")
    block_until(lambda: workers["timers"].log.count("] received") >= etas, timeout=900, interval=2)
    timers = psutil.Process(workers["timers"].pid)
    block_until(lambda: timers.cpu_percent(1) < 10, timeout=300)


def measure(app, workers, broker, seconds):
    """Under a trickle of tasks, and of queues that come and go."""
    logs = {**workers, "broker": broker}
    offsets = {name: len(process.log) for name, process in logs.items()}
    mains = {name: psutil.Process(worker.pid) for name, worker in workers.items()}
    cpu = {name: sum(main.cpu_times()[:2]) for name, main in mains.items()}
    began, megabytes = time.monotonic(), []
    with app.connection_for_write() as connection:
        for second in range(seconds):
            for queue in ("eventless", "solo", "packed"):
                app.send_task(
                    "tasks.succeed", queue=queue, serializer="msgpack" if queue == "packed" else "json"
                )
            app.send_task("tasks.succeed", queue=f"request-{began:.0f}-{second}", connection=connection)
            if second >= QUEUE_LIFE_SECONDS:
                connection.default_channel.queue_delete(f"request-{began:.0f}-{second - QUEUE_LIFE_SECONDS}")
            tree = (root := psutil.Process(broker.pid), *root.children(recursive=True))
            megabytes.append(sum(each.memory_info().rss for each in tree) / 2**20)
            time.sleep(max(began + second + 1 - time.monotonic(), 0))
    elapsed = time.monotonic() - began
    troubles = [
        (name, re.sub(r"[\d<>.]+", "", line))
        for name, process in logs.items()
        for line in _TROUBLE.findall(process.log[offsets[name] :])
        # RabbitMQ writes this above each error of a channel.
        if "Channel error on connection" not in line
    ]
    lines = Counter((name, line) for name, line in troubles if "queue 'request-" not in line)
    return Cost(
        {name: 100 * (sum(main.cpu_times()[:2]) - cpu[name]) / elapsed for name, main in mains.items()},
        Counter({line: count for line, count in lines.items() if count > 1}),
        len(troubles) - lines.total(),
        megabytes,
    )


def compare(title, broker, databases, options):
    with ExitStack() as stack:
        stack.enter_context(broker)
        workers = {name: make_worker(broker.url, name) for name in FLEET}
        started(stack, list(workers.values()))
        app = stack.enter_context(make_producer(broker.url))
        fill(app, workers, options.etas)
        alone = measure(app, workers, broker, options.seconds)
        api = start_queuescope(stack, broker.url, databases)
        time.sleep(WARM_UP_SECONDS)
        watched = measure(app, workers, broker, options.seconds)
        states = json.loads(Requests(api.url).get("/api/workers"))["workers"]
        versions = sorted({state["version"] for state in states if state["version"]})
        answering = sum(state["running"] is not None for state in states)
        delayed = sum(state["delayed"] or 0 for state in states)
        for worker in workers.values():
            worker.kill()
    added = {name: watched.cpu_percent[name] - alone.cpu_percent[name] for name in FLEET}
    recurring = {line: count for line, count in watched.recurring.items() if line not in alone.recurring}
    costliest = max(added, key=added.get)
    print_row(
        title,
        f"{answering} of {len(FLEET)} ({', '.join(versions)})",
        f"{delayed:,}",
        f"{added[costliest]:.2f}% ({costliest})",
        "; ".join(f"{name}: {line} x{count}" for (name, line), count in recurring.items()) or "none",
        watched.passing_errors - alone.passing_errors,
        # Against the last reading alone, since the earlier ones still hold garbage from filling the fleet.
        f"{max(watched.broker_megabytes) - alone.broker_megabytes[-1]:.0f} MB",
    )


def idle_commands(databases, seconds):
    """Commands a second by name, with those inside scripts, and without what the worker sends."""
    with ExitStack() as stack:
        redis = stack.enter_context(RedisServer())
        stack.enter_context(Worker(redis.url, queues="celery,mail,reports"))
        start_queuescope(stack, redis.url, databases)
        time.sleep(WARM_UP_SECONDS)
        client = redis.client()
        worker_ports = _ports_of_workers()
        commands = Counter()
        with client.monitor() as monitor:
            ends = time.monotonic() + seconds
            while time.monotonic() < ends:
                entry = monitor.next_command()
                if entry["client_port"] not in worker_ports:
                    commands[entry["command"].split()[0].upper()] += 1 / seconds
        return commands


def _ports_of_workers():
    workers = [each for each in psutil.Process().children(recursive=True) if "celery" in each.cmdline()]
    return {str(connection.laddr.port) for each in workers for connection in each.net_connections()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["idle", "redis", "rabbitmq", "rabbitmq-4"])
    parser.add_argument("--etas", type=int, default=100_000)
    parser.add_argument("--seconds", type=int, default=20)
    options = parser.parse_args()
    with PostgresServer() as postgres:
        databases = Databases(postgres.url)
        databases.create_template()
        if "idle" in options.parts:
            commands = idle_commands(databases, options.seconds)
            print_heading(
                "Redis while idle", f"Commands a second (target: {IDLE_TARGET_COMMANDS})", "Of which"
            )
            print_row(
                f"{commands.total():.1f}", ", ".join(f"{name} {n:.1f}" for name, n in commands.most_common())
            )
        print_heading(
            f"What watching adds to a fleet that is sent {options.etas:,} ETA tasks, "
            f"while {options.seconds} short-lived queues are made",
            "Broker",
            "Workers that answer",
            "ETA tasks held",
            f"Most CPU of a worker (target: {CPU_TARGET_PERCENT}%)",
            "Recurring log lines (target: none)",
            "Broker's errors about those queues",
            f"Broker's memory (target: {MEMORY_TARGET_MEGABYTES} MB)",
        )
        if "redis" in options.parts:
            compare("Redis", RedisServer(), databases, options)
        if "rabbitmq" in options.parts:
            compare("RabbitMQ", RabbitServer(), databases, options)
        if "rabbitmq-4" in options.parts:
            if (program := MATRIX / "rabbitmq-4/bin/rabbitmq-server").exists():
                with patch.dict(os.environ, TEST_RABBITMQ_SERVER=str(program)):
                    compare("RabbitMQ 4", RabbitServer(), databases, options)
            else:
                print_row("RabbitMQ 4", "not installed: `make test-matrix` installs it", *[""] * 5)


if __name__ == "__main__":
    main()
