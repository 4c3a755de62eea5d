"""What the worker plugin costs, and what `auto_give_back` gains: `python -m bench.plugin [TASKS [ROUNDS]]`."""

import json
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from bench.measuring import Requests, durable_postgres, print_heading, print_row
from tests.support.postgres import Databases
from tests.support.rabbit import RabbitServer
from tests.support.redis import RedisServer
from tests.support.services import ADMIN_TOKEN, SERVICES, Service
from tests.support.waiting import block_until
from tests.support.workers import Worker, make_producer

COST_TARGET_PERCENT, WAIT_TARGET_SECONDS = 3, 15
TASKS, ROUNDS = 10_000, 9
# Two workers of four slots, with Celery's default prefetch. Long tasks fill one, and short ones keep coming.
SLOTS, LONG_SECONDS, SHORT_SECONDS, SHORTS_PER_SECOND, SENDING_SECONDS = 4, 40, 0.05, 4, 20
# How far the start of the starvation is shifted against the sampler's five-second poll.
PHASES_SECONDS = (0, 1.7, 3.4)
TIMED = {"imports": ["bench.whatif_task"]}


def send_timed(app, label, seconds, path, **options):
    app.send_task("bench.timed_sleep", (label, seconds, time.time(), str(path)), **options)


def timed_rows(path):
    """Each is a label, when it was sent, its runtime and its wait."""
    return [json.loads(line) for line in path.read_text().splitlines()]


def tasks_per_second(url, plugin, tasks):
    """A worker with events on drains a backlog. Timed tasks mark its two ends, after a warm-up."""
    with make_producer(url, task_send_sent_event=False) as app:
        worker = Worker(url, concurrency=2, plugin=plugin, config=TIMED, args=["--loglevel=ERROR"])
        # The test workers' record of executions would only dilute the plugin's share.
        del worker.popen_options["env"]["TEST_WORKER_EXECUTIONS_FILE"]
        path = worker.folder / "marks"
        for label, count in (("first", tasks // 10), ("last", tasks)):
            for _ in range(count):
                app.send_task("tasks.succeed")
            send_timed(app, label, 0, path)
        with worker:
            block_until(lambda: len(timed_rows(path)) == 2, timeout=600, interval=0.5)
            first, last = (sent_at + wait for _, sent_at, _, wait in timed_rows(path))
    return tasks / (last - first)


def measure_cost(name, url, tasks, rounds):
    rates = {False: [], True: []}
    for number in range(rounds):
        # In turns, so that a drift of the machine falls on both alike.
        for plugin in (False, True) if number % 2 else (True, False):
            rates[plugin].append(tasks_per_second(url, plugin, tasks))
    costs = sorted(100 * (1 - with_it / without) for without, with_it in zip(*rates.values(), strict=True))
    cost = statistics.median(costs)
    medians = (f"{statistics.median(each):,.0f}" for each in rates.values())
    print_row(name, *medians, f"{cost:.1f}%", f"{costs[0]:.1f}% to {costs[-1]:.1f}%")
    return cost < COST_TARGET_PERCENT


def short_waits(url, database_url, patterns, phase_seconds):
    settings = {"broker_url": url, "database_url": database_url, "admin_token": ADMIN_TOKEN}
    with ExitStack() as running:
        services = {
            name: running.enter_context(Service(name, **settings, auto_give_back=patterns))
            for name in SERVICES
        }
        options = {"concurrency": SLOTS, "plugin": True, "config": TIMED}
        full = running.enter_context(Worker(url, "full", "celery,long", **options))
        running.enter_context(Worker(url, "idle", "celery", **options))
        app = running.enter_context(make_producer(url))
        requests = Requests(services["api"].url)
        running.callback(requests.close)
        block_until(
            lambda: sum(bool(w["plugin"]) for w in json.loads(requests.get("/api/workers"))["workers"]) == 2
        )
        path = Path(running.enter_context(tempfile.TemporaryDirectory())) / "waits"
        time.sleep(phase_seconds)
        for _ in range(SLOTS):
            send_timed(app, "long", LONG_SECONDS, path, queue="long")
        block_until(lambda: len(full.executions) == SLOTS)
        count = SHORTS_PER_SECOND * SENDING_SECONDS
        for _ in range(count):
            send_timed(app, "short", SHORT_SECONDS, path)
            time.sleep(1 / SHORTS_PER_SECOND)
        block_until(lambda: len(timed_rows(path)) >= SLOTS + count, timeout=3 * LONG_SECONDS, interval=0.5)
        waits = [wait for label, _, _, wait in timed_rows(path) if label == "short"]
        assert len(waits) == count, f"{len(waits)} runs of {count} tasks"
        return waits


def measure_relief(name, fresh_url, databases, phases):
    without = short_waits(fresh_url(), databases.create(), "", 0)
    relieved = [wait for phase in phases for wait in short_waits(fresh_url(), databases.create(), "*", phase)]
    print_row(name, f"{max(without):.1f} s", f"{max(relieved):.1f} s")
    return max(relieved) < WAIT_TARGET_SECONDS


def main(tasks=TASKS, rounds=ROUNDS):
    with ExitStack() as servers:
        rabbit = servers.enter_context(RabbitServer())
        databases = Databases(servers.enter_context(durable_postgres()).url)
        databases.create_template()
        brokers = {"Redis": lambda: servers.enter_context(RedisServer()).url, "RabbitMQ": rabbit.create_vhost}
        print_heading(
            f"Empty tasks a second, over {rounds} pairs of {tasks:,} (target: a cost under {COST_TARGET_PERCENT}%)",
            *("Broker", "Without the plugin", "With it", "Median cost", "Range"),
        )
        met = [measure_cost(name, fresh_url(), tasks, rounds) for name, fresh_url in brokers.items()]
        print_heading(
            f"Worst wait of a short task behind {LONG_SECONDS} s ones (target: under {WAIT_TARGET_SECONDS} s)",
            *("Broker", "As it is", "With `auto_give_back`"),
        )
        met += [
            measure_relief(name, url, databases, PHASES_SECONDS[:rounds]) for name, url in brokers.items()
        ]
    if not all(met):
        sys.exit("A target was missed.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
