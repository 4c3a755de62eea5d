"""Ingest beside Flower and celery-manager: `python -m bench.ingest [--repeats N] [PART ...]`."""

import argparse
import json
import threading
import time
from contextlib import ExitStack, contextmanager

import numpy as np

from bench.measuring import Requests, durable_postgres, print_heading, print_row
from bench.stream import Stream
from bench.systems import Peer, Queuescope, measure, query
from tests.support.events import EventPublisher, sent
from tests.support.rabbit import RabbitServer
from tests.support.redis import RedisServer

SECONDS = 20


class Bench(ExitStack):
    def __init__(self, repeats):
        super().__init__()
        self._repeats = repeats
        self._postgres = self.enter_context(durable_postgres())
        self._rabbit = None

    @contextmanager
    def system(self, name, transport, **options):
        """Yields the system, its broker and the broker's URL, all fresh."""
        with ExitStack() as stack:
            if transport == "Redis":
                broker = stack.enter_context(RedisServer())
                url = broker.url
            else:
                broker = self._rabbit = self._rabbit or self.enter_context(RabbitServer())
                url = broker.create_vhost()
                stack.callback(broker.delete_vhost, url)
            database_url = self._postgres.databases.create(migrated=False)
            stack.callback(self._postgres.databases.drop, database_url)
            arguments = (url, database_url, self._postgres)
            system = Queuescope(*arguments, **options) if name == "Queuescope" else Peer(name, *arguments)
            yield stack.enter_context(system), broker, url

    def once(self, name, transport, events, per_second, long=False, flat_out=False):
        with self.system(name, transport) as (system, broker, url):
            return measure(system, broker, Stream(url, events, per_second, long), flat_out)

    def _compare(self, title, transport, rates, long=False):
        """Each is offered nearly the most that it keeps up with, where it is the most efficient. Flower is first."""
        columns = ("Events offered a second", "Events per CPU-second", "Times Flower", "Runs lost")
        print_heading(title, "", *columns, "CPU in µs an event", "Broker's µs an event", "Peak MB")
        # In rounds, so that a machine whose speed drifts treats all alike.
        rounds = [
            [self.once(name, transport, per_second * SECONDS, per_second, long) for name, per_second in rates]
            for _ in range(self._repeats)
        ]
        by_rate = [sorted(results, key=lambda result: result.rate) for results in zip(*rounds, strict=True)]
        medians = [results[(len(results) - 1) // 2] for results in by_rate]
        flower = medians[0].rate
        for (name, per_second), results, result in zip(rates, by_rate, medians, strict=True):
            rate = result.rate
            print_row(
                name,
                f"{per_second:,}",
                f"{rate:,.0f}",
                f"{rate / flower:.2g}",
                max(each.lost_runs for each in results),
                ", ".join(
                    f"{part} {seconds / result.events * 1e6:.1f}" for part, seconds in result.cpu.items()
                ),
                f"{result.broker_cpu / result.events * 1e6:.0f}",
                ", ".join(f"{part} {megabytes:.0f}" for part, megabytes in result.megabytes.items()),
            )

    def redis(self):
        peers = [("Flower", 6_000), ("celery-manager", 300)]
        self._compare("Redis", "Redis", [*peers, ("Queuescope", 6_000), ("Queuescope", 30_000)])

    def long(self):
        rates = [("Flower", 5_000), ("Queuescope", 5_000), ("Queuescope", 15_000)]
        self._compare("Redis, long tasks", "Redis", rates, long=True)

    def rabbitmq(self):
        peers = [("Flower", 3_500), ("celery-manager", 300)]
        self._compare("RabbitMQ", "RabbitMQ", [*peers, ("Queuescope", 3_500), ("Queuescope", 10_000)])

    def burst(self):
        print_heading("Bursts", "", "Broker", "Events", "Sent", "Runs lost", "Peak MB")
        for transport in ("Redis", "RabbitMQ"):
            for name, events in (("Queuescope", 1_000_000), ("Flower", 200_000)):
                flat_out = transport == "RabbitMQ"
                result = self.once(name, transport, events, 30_000, flat_out=flat_out)
                lost = f"{result.lost_runs:,} of {events // 4:,}"
                pace = "flat out" if flat_out else "30,000 a second"
                print_row(
                    name, transport, f"{events:,}", pace, lost, f"{next(iter(result.megabytes.values())):.0f}"
                )

    def latency(self):
        print_heading(
            "Event to visible in the API, at 5,000 events a second", "Broker", "Probes", "p50 ms", "p99 ms"
        )
        for transport in ("Redis", "RabbitMQ"):
            with self.system("Queuescope", transport) as (system, _, url):
                api, stream = system.start("api"), Stream(url, 5_000 * 20, 5_000)
                stream.wait_for_start()
                sender = threading.Thread(target=stream.send)
                sender.start()
                delays = _probe(url, api, sender.is_alive)
                print_row(
                    transport, len(delays), *(f"{ms:.0f}" for ms in np.percentile(delays, [50, 99]) * 1000)
                )

    def replicas(self):
        columns = ("Replicas", "Events written by each", "Runs lost", "Same rows", "CPU against one replica")
        print_heading("Replicas", "Broker", *columns)
        digest = """SELECT md5(string_agg(row(task_id, status, task_name, queue, worker, args, kwargs, result,
            exception, runtime_seconds IS NULL, wait_seconds IS NULL)::text, '' ORDER BY task_id)) FROM runs"""
        for transport, per_second in (("Redis", 15_000), ("RabbitMQ", 6_000)):
            first = None
            for count in (1, 3):
                with self.system("Queuescope", transport, replicas=count) as (system, broker, url):
                    result = measure(system, broker, Stream(url, per_second * SECONDS, per_second))
                    written = query(
                        system.database_url, "SELECT array_agg(events_written) FROM ingest_replicas"
                    )
                    rows, cpu = query(system.database_url, digest), sum(result.cpu.values())
                first = first or (rows, cpu)
                shares = " + ".join(f"{events:,}" for events in written)
                print_row(
                    transport, count, shares, result.lost_runs, rows == first[0], f"{cpu / first[1]:.2f}"
                )


def _probe(broker_url, api, keep_going):
    """Sends a task-sent every 100 ms, and asks for the oldest unseen one every 10 ms."""
    requests, waiting, delays, due = Requests(api.url), [], [], 0
    with EventPublisher(broker_url) as publisher:
        while keep_going() or waiting:
            if keep_going() and time.time() >= due:
                waiting.append((f"probe-{len(delays) + len(waiting)}", time.time()))
                publisher.publish([sent(*waiting[-1])])
                due = time.time() + 0.1
            while waiting and "task_id" in json.loads(requests.send(f"/api/tasks/{waiting[0][0]}")[1]):
                delays.append(time.time() - waiting.pop(0)[1])
            time.sleep(0.01)
    return delays


PARTS = ("redis", "long", "rabbitmq", "burst", "latency", "replicas")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--repeats", type=int, default=1, help="rounds to take the median of")
    options = parser.parse_args()
    with Bench(options.repeats) as bench:
        for part in options.parts or PARTS:
            getattr(bench, part)()
