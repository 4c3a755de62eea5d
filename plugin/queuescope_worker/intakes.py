"""Stops and starts the flow of tasks from each broker, and puts one message back on its own queue."""

from __future__ import annotations

import json
from importlib.resources import files
from typing import Any

from kombu import Producer

from queuescope_worker.features import Unavailable, log
from queuescope_worker.links import connect, discard
from queuescope_worker.outbox import body_of, headers_of

_RETURN_MESSAGE = files("queuescope_worker").joinpath("return_message.lua").read_text()
_DROPPING_ARGUMENTS = {"x-message-ttl", "x-max-length", "x-max-length-bytes", "x-expires"}
# RabbitMQ refuses a user_id that is not the publisher's.
_NOT_COPIED = {"application_headers", "content_type", "content_encoding", "user_id"}


class RedisIntake:
    def __init__(self, consumer: Any) -> None:
        self._channel = consumer.task_consumer.channel
        if not self._channel.ack_emulation:
            raise Unavailable("The worker has the transport option ack_emulation turned off.")

    def stop(self) -> None:
        # Cancelling would leave a pop in flight, whose message kombu restores by its bindings or loses.
        self._channel._brpop_start = lambda *args, **kwargs: None

    def resume(self) -> None:
        vars(self._channel).pop("_brpop_start", None)

    def can_take_back(self, queue: str) -> bool:
        return queue not in self._channel._fanout_queues

    def put_back(self, message: Any, queue: str) -> bool:
        channel, tag = self._channel, message.delivery_tag
        target = channel._q_for_pri(queue, channel._get_message_priority(message._raw, reverse=False))
        # kombu adds its prefix to the keys of HGET, but not to those of EVAL.
        keys = [
            channel.global_keyprefix + key for key in (channel.unacked_key, channel.unacked_index_key, target)
        ]
        with channel.conn_or_acquire() as client:
            entry = client.hget(channel.unacked_key, tag)
            if entry is None:
                return False
            if not client.eval(
                _RETURN_MESSAGE, len(keys), *keys, tag, entry, json.dumps(json.loads(entry)[0])
            ):
                return False
        channel.qos._quick_ack(tag)
        return True

    def rest(self) -> None:
        pass


class RabbitIntake:
    def __init__(self, consumer: Any) -> None:
        self._consumer = consumer
        self._tasks = consumer.task_consumer
        self._stopped: set[str] = set()
        self._copier: Any = None

    def stop(self) -> None:
        # Not cancel_by_queue, which forgets the queue: a pause would then miss this worker.
        tags = self._tasks._active_tags
        for queue in [name for name in tags if self.can_take_back(name)]:
            self._stopped.add(queue)
            self._tasks.channel.basic_cancel(tags[queue])
            tags.pop(queue, None)

    def resume(self) -> None:
        stopped, self._stopped = self._stopped, set()
        for queue in self._tasks.queues:
            # Consuming from a queue that was deleted meanwhile would close the channel.
            if queue.name in stopped:
                queue.declare()
        self._tasks.consume()

    def can_take_back(self, queue: str) -> bool:
        """Not if the queue goes with its consumer, or drops what it gets back."""
        declared = self._tasks._queues.get(queue) or self._consumer.app.amqp.queues.get(queue)
        if declared is None or declared.auto_delete or declared.exclusive:
            return False
        limits = (declared.expires, declared.message_ttl, declared.max_length, declared.max_length_bytes)
        has_limit = any(limit is not None for limit in limits)
        return not has_limit and _DROPPING_ARGUMENTS.isdisjoint(declared.queue_arguments or ())

    def put_back(self, message: Any, queue: str) -> bool:
        if message.channel is not self._tasks.channel:
            return False
        arguments = self._consumer.app.amqp.queues[queue].queue_arguments or {}
        if arguments.get("x-queue-type") == "quorum" or "x-delivery-count" in message.headers:
            # A requeue counts toward the queue's delivery limit, which a worker cannot read.
            self._publish_copy(message, queue)
            message.ack_log_error(log, self._consumer.connection_errors)
        else:
            message.requeue()
        return True

    def rest(self) -> None:
        copier, self._copier = self._copier, None
        if copier:
            try:
                copier.release()
            except Exception:
                discard(copier)

    def _publish_copy(self, message: Any, queue: str) -> None:
        """Returns once the broker has confirmed it."""
        self._copier = self._copier or connect(self._consumer)
        properties = {name: value for name, value in message.properties.items() if name not in _NOT_COPIED}
        # Celery's own header keeps the deadline, which this would start anew.
        properties.pop("expiration", None)
        Producer(self._copier.default_channel).publish(
            body_of(message),
            routing_key=queue,
            content_type=message.content_type,
            content_encoding=message.content_encoding,
            headers=headers_of(message),
            timeout=5,
            **properties,
        )
