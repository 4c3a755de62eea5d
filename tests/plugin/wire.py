"""Talks to a worker's plugin as Queuescope does, and hears what it sends."""

import socket
from contextlib import suppress

from kombu import Connection, Consumer, Exchange, Queue, uuid

from queuescope.shared.brokers.ports.control import Command
from tests.support.waiting import wait_until


class Tap:
    """Hears the plugin's two exchanges, and Celery's events as any monitor does."""

    def __init__(self, url, **transport_options):
        self._connection = Connection(url, transport_options=transport_options)
        is_redis = url.startswith("redis")
        self.notes, self.messages, self.events = [], [], []
        for exchange, heard in (
            (Exchange("queuescope.celeryev.notes", "fanout"), self.notes),
            (Exchange("queuescope.celeryev.messages", "fanout"), self.messages),
            (Exchange("celeryev", "fanout" if is_redis else "topic"), self.events),
        ):
            key = "#" if exchange.name == "celeryev" else ""
            queue = Queue(f"celeryev.{uuid()}", exchange, key, exclusive=True, auto_delete=True)

            def hear(body, message, heard=heard):
                heard.extend(body if isinstance(body, list) else [body])

            Consumer(self._connection.channel(), [queue], no_ack=True, callbacks=[hear]).consume()
        self.listen()

    def listen(self):
        with suppress(socket.timeout):
            while True:
                self._connection.drain_events(timeout=0.03)

    async def find(self, heard, task_id, **fields):
        def found():
            self.listen()
            wanted = fields | {"uuid": task_id}
            return next((each for each in heard if wanted.items() <= each.items()), None)

        return await wait_until(found, message=lambda: f"{fields} is not among {heard}"[:3000])

    def close(self):
        self._connection.release()


async def command(broker, worker, method, **arguments):
    replies = await broker.control.ask(Command(method, arguments, [worker.hostname]), 10)
    return replies.by_worker[worker.hostname]


async def answer_now(broker, worker, method):
    """Empty without one. A stand-in hears only what is asked after it has begun to listen."""
    replies = await broker.control.ask(Command(method, {}, [worker.hostname]), 1)
    return replies.by_worker.get(worker.hostname, {})


async def held_ids(broker, worker, kind):
    return {row[0] for row in (await answer_now(broker, worker, "queuescope_held")).get(kind, ())}


async def worker_state(queuescope, worker, **wanted):
    async def found():
        states = (await queuescope.get("/api/workers"))["workers"]
        return next((s for s in states if (wanted | {"name": worker.hostname}).items() <= s.items()), None)

    return await wait_until(found)
