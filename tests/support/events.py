"""Events in the wire format of real workers, without the workers."""

import base64
import json
import time
import uuid

import amqp
import kombu
import redis

from queuescope.ingest.folding import BatchBuilder
from queuescope.ingest.writer import Writer


def event(kind, task_id, at, worker="w1@test", **fields):
    common = {"hostname": worker, "utcoffset": 0, "pid": 4242, "clock": 1}
    return common | {"uuid": task_id, **fields, "timestamp": at, "type": f"task-{kind}"}


def _call(task_id, name, args, kwargs, retries, eta):
    described = {"name": name, "args": args, "kwargs": kwargs, "root_id": task_id, "parent_id": None}
    return described | {"retries": retries, "eta": eta, "expires": None}


def sent(task_id, at, name="app.work", queue="celery", args="(1,)", kwargs="{}", retries=0, eta=None):
    route = {"queue": queue, "exchange": "", "routing_key": queue}
    return event("sent", task_id, at, "gen1@web", **_call(task_id, name, args, kwargs, retries, eta), **route)


def received(task_id, at, name="app.work", worker="w1@test", args="(1,)", kwargs="{}", retries=0, eta=None):
    return event("received", task_id, at, worker, **_call(task_id, name, args, kwargs, retries, eta))


def whole_run(
    task_id, at, wait=1.0, runtime=0.5, queue="celery", worker="w1@test", error=None, result="2", **call
):
    """The four events of a run that was sent at `at`, and succeeds unless `error` is given."""
    end = at + wait + runtime
    return [
        sent(task_id, at, queue=queue, **call),
        received(task_id, at + wait / 4, worker=worker, **call),
        event("started", task_id, at + wait, worker),
        event("failed", task_id, end, worker, exception=error, traceback=f"Traceback\n{error}")
        if error
        else event("succeeded", task_id, end, worker, result=result, runtime=runtime),
    ]


def heartbeat(worker="w1@test", kind="heartbeat"):
    return {
        "hostname": worker,
        "timestamp": time.time(),
        "type": f"worker-{kind}",
        "freq": 2.0,
        "sw_ver": "5.7.0",
    }


async def store(database, events, store_args=True):
    """Stores events as one batch, as ingest would."""
    builder = BatchBuilder(store_args=store_args)
    builder.add(list(events))
    batch = builder.take()
    async with Writer(database) as writer:
        await writer.write_once(batch)
    return batch


def routing_key_of(message):
    return "task.multi" if isinstance(message, list) else message["type"].replace("-", ".")


def redis_envelope(message, routing_key=None, body=None):
    body = json.dumps(message).encode() if body is None else body
    properties = {
        "delivery_mode": 1,
        "delivery_info": {"exchange": "celeryev", "routing_key": routing_key or routing_key_of(message)},
        "priority": 0,
        "body_encoding": "base64",
        "delivery_tag": str(uuid.uuid4()),
    }
    described = {"content-encoding": "utf-8", "content-type": "application/json"}
    headers = {"hostname": "w1@test"}
    return json.dumps(
        {"body": base64.b64encode(body).decode(), **described, "headers": headers, "properties": properties}
    )


class EventPublisher:
    """Blocking. A message is one event, a list of events, or raw bytes for the body."""

    def __init__(self, broker_url):
        self._redis = self._amqp = None
        self._published = self._confirmed = 0
        if broker_url.startswith("redis"):
            self._redis = redis.Redis.from_url(broker_url, protocol=2)
        else:
            self._amqp = kombu.Connection(broker_url, transport_options={"max_retries": 0})

    def publish(self, messages):
        """Returns once the broker has them."""
        raw = [
            ("task.multi", each)
            if isinstance(each, bytes)
            else (routing_key_of(each), json.dumps(each).encode())
            for each in messages
        ]
        if self._redis:
            database = self._redis.connection_pool.connection_kwargs["db"]
            pipeline = self._redis.pipeline(transaction=False)
            for key, body in raw:
                pipeline.publish(f"/{database}.celeryev/{key}", redis_envelope(None, key, body))
            pipeline.execute()
            return
        channel = self._amqp.default_channel
        if not self._published:
            channel.confirm_select()
            channel.events["basic_ack"].add(self._note_confirmed)
            channel.exchange_declare("celeryev", "topic", durable=True, auto_delete=False)
        for key, body in raw:
            properties = {"content_type": "application/json", "content_encoding": "utf-8", "delivery_mode": 1}
            message = amqp.Message(body, application_headers={"hostname": "w1@test"}, **properties)
            channel.basic_publish(message, exchange="celeryev", routing_key=key)
        self._published += len(raw)
        while self._confirmed < self._published:
            self._amqp.drain_events(timeout=30)

    def _note_confirmed(self, tag, _multiple):
        self._confirmed = max(self._confirmed, tag)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._redis.close() if self._redis else self._amqp.release()


def publish(broker_url, messages):
    with EventPublisher(broker_url) as publisher:
        publisher.publish(messages)


def as_messages(events):
    """As a loaded fleet sends them: task-sent alone, and workers' events two to a message."""
    from_workers = [each for each in events if each["type"] != "task-sent"]
    pairs = [from_workers[index : index + 2] for index in range(0, len(from_workers), 2)]
    return [each for each in events if each["type"] == "task-sent"] + pairs
