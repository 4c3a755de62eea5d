"""Checks what-if against real workers: `python -m bench.whatif [--seed N] [WORKLOAD ...]`.

Each workload is recorded once. Every scenario is predicted from that recording, then run on real workers.
"""

import argparse
import itertools
import json
import random
import time
from contextlib import ExitStack
from dataclasses import replace

import celery
import numpy as np

from bench import whatif_workloads as workloads
from queuescope.api.features.whatif.fleet import Fleet, ModelledWorker
from queuescope.api.features.whatif.predict import Question, predict
from queuescope.api.features.whatif.recording import Recording
from queuescope.api.features.whatif.scenarios import Scenario, Setup, default_setups, set_up
from queuescope.api.features.whatif.waits import is_close
from queuescope.shared.brokers.rabbitmq.broker import RabbitBroker
from queuescope.shared.brokers.redis.broker import RedisBroker
from tests.support import workers as real
from tests.support.rabbit import RabbitServer
from tests.support.redis import RedisServer
from tests.support.waiting import block_until

QUEUE = "jobs"
REDIS, RABBITMQ = "redis", "rabbitmq"
TRAITS = {REDIS: RedisBroker.traits, RABBITMQ: RabbitBroker.traits}
CASES = [
    (workloads.steady, REDIS),
    (workloads.steady, RABBITMQ),
    (workloads.bursts, REDIS),
    (workloads.bursts, RABBITMQ),
    (workloads.ramp, REDIS),
    (workloads.ramp, RABBITMQ),
    (workloads.trickle, REDIS),
]
# Keeps the trials' bursts from landing on the CPU together.
STAGGER_S = 0.23
WARM_UP = "warm-up"


class Trial:
    """One setup on real workers, with a Redis database or a virtual host to itself."""

    def __init__(self, url, setup, tasks):
        self.url, self.tasks = url, tasks
        sides = [setup.split.short, setup.split.long] if setup.split else []
        self.workers_of = {side.queue: side.workers for side in sides} or {QUEUE: setup.workers}
        self.queue_of = {name: side.queue for side in sides for name in side.tasks}
        self.sent = 0

    def start(self, stack):
        self.producer = stack.enter_context(real.make_producer(self.url))
        processes = []
        for queue, workers in self.workers_of.items():
            for worker in workers:
                config = {
                    "worker_prefetch_multiplier": worker.multiplier,
                    "task_acks_late": worker.acks_late,
                    "worker_disable_prefetch": worker.disable_prefetch,
                    "imports": ["bench.whatif_task"],
                }
                process = real.Worker(self.url, queues=queue, concurrency=worker.concurrency, config=config)
                stack.callback(process.close)
                processes.append(process.start(wait=False))
        for process in processes:
            process.wait_ready()
        self.path = processes[0].folder / "rows"
        self.path.touch()
        for queue, workers in self.workers_of.items():
            for _ in range(sum(worker.concurrency for worker in workers)):
                self.send(WARM_UP, 0.1, queue)

    def send(self, name, seconds, queue=None):
        arguments = (name, seconds, time.time(), str(self.path))
        self.producer.send_task("bench.timed_sleep", arguments, queue=queue or self.queue_of.get(name, QUEUE))
        self.sent += 1

    def wait_finished(self):
        block_until(lambda: self.path.read_text().count("\n") == self.sent, timeout=120, interval=0.2)
        rows = map(json.loads, self.path.read_text().splitlines())
        self.recording = Recording.from_rows(row for row in rows if row[0] != WARM_UP)

    def wait_s(self, percentile):
        return np.percentile(self.recording.wait_s, percentile)


def run_side_by_side(trials):
    with ExitStack() as stack:
        for trial in trials:
            trial.start(stack)
        for trial in trials:
            trial.wait_finished()
        schedule = sorted(
            (at + n * STAGGER_S, n, name, seconds)
            for n, trial in enumerate(trials)
            for at, name, seconds in trial.tasks
        )
        began = time.monotonic()
        for at, n, name, seconds in schedule:
            time.sleep(max(began + at - time.monotonic(), 0))
            trials[n].send(name, seconds)
        for trial in trials:
            trial.wait_finished()


def compare(cases, seed, new_url):
    recorded = []
    for workload, broker in cases:
        workers, tasks = workload(random.Random(seed))
        fleet = Fleet(
            TRAITS[broker], tuple(replace(worker, version=celery.__version__) for worker in workers), broker
        )
        recorded.append((workload.__name__, fleet, Trial(new_url(broker), Setup("", fleet.workers), tasks)))
    run_side_by_side([trial for *_, trial in recorded])

    rows = []
    for name, fleet, source in recorded:
        predictions = predict(QUEUE, source.recording, fleet).scenarios
        for setup, prediction in zip(
            default_setups(QUEUE, source.recording, fleet), predictions, strict=True
        ):
            # bench.plugin measures giving back, which takes the sampler.
            if not (setup.reason or setup.name == "give_back"):
                rows.append(
                    (name, fleet.transport, prediction, Trial(new_url(fleet.transport), setup, source.tasks))
                )
    # All at once would saturate two cores, and the waits would then measure the machine.
    for _, of_one_workload in itertools.groupby(rows, key=lambda row: row[0]):
        run_side_by_side([trial for *_, trial in of_one_workload])

    columns = "p50 predicted | p50 real | p95 predicted | p95 range | p95 real | On target"
    print(f"| Workload | Broker | Scenario | {columns} |\n|---|---|---|--:|--:|--:|--:|--:|---|")
    hits = 0
    for name, broker, prediction, trial in rows:
        wait, (lowest, highest) = prediction.wait, prediction.p95_range
        close = is_close(wait.p95, trial.wait_s(95))
        hits += close
        print(
            f"| {name} | {broker} | `{prediction.name}` | {wait.p50:.2f} | {trial.wait_s(50):.2f} "
            f"| {wait.p95:.2f} | {lowest:.2f}–{highest:.2f} | {trial.wait_s(95):.2f} "
            f"| {'yes' if close else '**no**'} |"
        )
    print(f"\n{hits} of {len(rows)} predicted p95 waits are within 20% or 0.25 s of the real one.\n")

    print("| Workload | Broker | p95 when recorded | p95 when run again |\n|---|---|--:|--:|")
    again = [trial for _, _, prediction, trial in rows if prediction.name == "current"]
    for (name, fleet, first), second in zip(recorded, again, strict=True):
        print(f"| {name} | {fleet.transport} | {first.wait_s(95):.2f} | {second.wait_s(95):.2f} |")


def check_capacity(seed, new_url, load=5, target_s=2):
    """The workers predicted for more traffic, and one fewer, get that much fresh traffic."""
    workers, tasks = workloads.capacity(random.Random(seed), 1)
    fleets = [Fleet(TRAITS[broker], tuple(workers), broker) for broker in (REDIS, RABBITMQ)]
    sources = [Trial(new_url(fleet.transport), Setup("", fleet.workers), tasks) for fleet in fleets]
    run_side_by_side(sources)
    print(
        f"\n| Broker | Workers at {load} times the traffic | p95 predicted | p95 real | Within {target_s} s |"
    )
    print("|---|--:|--:|--:|---|")
    heavier = workloads.capacity(random.Random(seed + 1), load)[1]
    for fleet, source in zip(fleets, sources, strict=True):
        needed = predict(QUEUE, source.recording, fleet, Question((), load, target_s)).workers_needed
        scenarios = [
            Scenario(name=name, workers=count) for name, count in (("needed", needed), ("fewer", needed - 1))
        ]
        predictions = predict(QUEUE, source.recording, fleet, Question(scenarios, load)).scenarios[-2:]
        setups = [set_up(scenario, QUEUE, source.recording, fleet) for scenario in scenarios]
        trials = [Trial(new_url(fleet.transport), setup, heavier) for setup in setups]
        run_side_by_side(trials)
        for each, trial in zip(predictions, trials, strict=True):
            real_s = trial.wait_s(95)
            print(
                f"| {fleet.transport} | {each.workers}, {each.name} | {each.wait.p95:.2f} | {real_s:.2f} "
                f"| {'yes' if real_s <= target_s else 'no'} |"
            )


def time_replays(runs=100_000):
    print(f"\n| Broker | Workers | Seconds for {runs:,} runs, all default scenarios |\n|---|--:|--:|")
    chance = np.random.default_rng(0)
    is_long = chance.random(runs) < 0.05
    runtime_s = np.where(is_long, 10, 0.1) * chance.lognormal(0, 0.3, runs)
    for broker, count in itertools.product((REDIS, RABBITMQ), (4, 200)):
        due_s = np.cumsum(chance.exponential(runtime_s.mean() / (count * 4 * 0.8), runs))
        names = np.where(is_long, "report", "webhook").tolist()
        rows = list(zip(names, due_s.tolist(), runtime_s.tolist(), [0.0] * runs, strict=True))
        fleet = Fleet(
            TRAITS[broker],
            tuple(ModelledWorker(f"w{n}", 4, version=celery.__version__) for n in range(count)),
            broker,
        )
        began = time.perf_counter()
        predict(QUEUE, Recording.from_rows(rows), fleet)
        print(f"| {broker} | {count} | {time.perf_counter() - began:.2f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help="all by default")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if unknown := set(options.workloads) - {workload.__name__ for workload, _ in CASES} - {"capacity"}:
        parser.error(f"No such workload: {', '.join(sorted(unknown))}")
    cases = [case for case in CASES if not options.workloads or case[0].__name__ in options.workloads]
    databases = itertools.count()
    with RedisServer(config=["databases 64"]) as redis, RabbitServer() as rabbit:

        def new_url(broker):
            if broker == RABBITMQ:
                return rabbit.create_vhost()
            return f"{redis.url.rpartition('/')[0]}/{next(databases)}"

        if cases:
            compare(cases, options.seed, new_url)
        if not options.workloads or "capacity" in options.workloads:
            check_capacity(options.seed, new_url)
    time_replays()


if __name__ == "__main__":
    main()
