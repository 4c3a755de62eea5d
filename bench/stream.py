"""A loaded fleet's events, encoded ahead of time so that sending them costs almost no CPU."""

import functools
import json
import random
import socket
import time
import uuid
from collections import defaultdict
from urllib.parse import urlsplit

import hiredis
import kombu
from pamqp import commands, frame
from pamqp.body import ContentBody
from pamqp.header import ContentHeader

from tests.support.events import as_messages, redis_envelope, routing_key_of, whole_run

_VERBS = ("sync", "send", "build", "refresh", "export", "clean", "import", "notify", "retry", "check")
TASK_NAMES = [
    f"shop.{area}.tasks.{verb}"
    for verb in _VERBS
    for area in ("orders", "mail", "search", "billing", "media")
]
QUEUES = ["celery", "mail", "search", "billing", "media"]
WORKERS = [f"celery@worker-{number}" for number in range(20)]
_TICK_SECONDS = 0.01
# With this long between a task's events, no two of them share a batch.
LONG_STEP_SECONDS = 2


def random_run(chance, at, long=False):
    number = chance.randrange(10**6)
    name = number % len(TASK_NAMES)
    events = whole_run(
        str(uuid.UUID(int=chance.getrandbits(128), version=4)),
        at,
        wait=chance.uniform(0.002, 0.02),
        runtime=chance.uniform(0.002, 0.03),
        name=TASK_NAMES[name],
        queue=QUEUES[name % len(QUEUES)],
        worker=chance.choice(WORKERS),
        args=f"({number},)",
        kwargs=f"{{'account': 'acct-{number % 9973}', 'notify': True}}",
        result=f"{{'items': {number % 50}}}",
        error="TimeoutError('upstream did not answer')" if chance.random() < 0.02 else None,
    )
    if long:
        for step, event in enumerate(events):
            event["timestamp"] = at + step * LONG_STEP_SECONDS
    return events


@functools.cache
def _frames_before_body(routing_key, size):
    properties = commands.Basic.Properties("application/json", "utf-8", {"hostname": "w1@test"}, 1, 0)
    publish = commands.Basic.Publish(exchange="celeryev", routing_key=routing_key)
    return frame.marshal(publish, 1) + frame.marshal(ContentHeader(0, size, properties), 1)


class Stream:
    """Four events a task: task-sent alone, and workers' events two to a message."""

    def __init__(self, broker_url, events, per_second, long=False, seed=1):
        self.runs = events // 4
        self.events = self.runs * 4
        self._broker_url = broker_url
        self._encode = self._for_redis if broker_url.startswith("redis") else self._for_rabbitmq
        # The events carry the times at which they will be sent, so encoding must be done by then.
        self._starts_at = time.time() + 0.5 + events / 45_000
        self._ticks = []
        chance, due = random.Random(seed), defaultdict(list)
        for index in range(self.runs):
            at = self._starts_at + index * 4 / per_second
            for event in random_run(chance, at, long):
                due[self._tick_of(event["timestamp"])].append(event)
            while len(self._ticks) < self._tick_of(at):
                self._close_tick(due)
        while due:
            self._close_tick(due)

    def _tick_of(self, at):
        return int((at - self._starts_at) / _TICK_SECONDS)

    def _close_tick(self, due):
        self._ticks.append(b"".join(map(self._encode, as_messages(due.pop(len(self._ticks), [])))))

    def _for_redis(self, message):
        channel = f"/{urlsplit(self._broker_url).path[1:]}.celeryev/{routing_key_of(message)}"
        return hiredis.pack_command(("PUBLISH", channel, redis_envelope(message)))

    def _for_rabbitmq(self, message):
        body = json.dumps(message).encode()
        return _frames_before_body(routing_key_of(message), len(body)) + frame.marshal(ContentBody(body), 1)

    def wait_for_start(self):
        time.sleep(max(self._starts_at - time.time(), 0))

    def send(self, flat_out=False):
        """Returns once the broker has it all."""
        if self._encode == self._for_redis:
            address = urlsplit(self._broker_url)
            with socket.create_connection((address.hostname, address.port)) as connection:
                connection.sendall(b"CLIENT REPLY OFF\r\n")
                self._pace(connection.sendall, flat_out)
                connection.sendall(b"CLIENT REPLY ON\r\n")
                connection.recv(16)
        else:
            with kombu.Connection(self._broker_url) as connection:
                channel = connection.default_channel
                self._pace(connection.connection.transport.write, flat_out)
                channel.exchange_declare("celeryev", "topic", durable=True, auto_delete=False)

    def _pace(self, write, flat_out):
        began = time.monotonic()
        for number, data in enumerate(self._ticks):
            if not flat_out:
                time.sleep(max(began + number * _TICK_SECONDS - time.monotonic(), 0))
            write(data)
