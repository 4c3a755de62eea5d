"""Notes which queue each message came from, and adds that, its group and its chord to `task-received`.

This runs for every task, so it does as little as it can.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from queuescope_worker.features import Features
from queuescope_worker.links import is_redis


def queue_of(message: Any) -> str | None:
    return getattr(message, "queuescope_queue", None)


class Arrivals:
    def __init__(self, consumer: Any, features: Features) -> None:
        self._consumer = consumer
        self._features = features
        self._message: Any = None
        self._popped_from: str | None = None
        self._queues_by_tag: dict[str, str] = {}
        self._create_handler = consumer.create_task_handler
        self._update_strategies = consumer.update_strategies
        consumer.create_task_handler = self._create_noting_handler
        consumer.update_strategies = self._update_noting_strategies

    def on_connected(self) -> None:
        if not is_redis(self._consumer):
            return
        # A message names only its exchange and routing key, which may lead to several queues.
        transport = self._consumer.connection.transport
        deliver = transport._deliver

        def deliver_noting(message: Any, queue: str) -> Any:
            self._popped_from = queue
            return deliver(message, queue)

        transport._deliver = deliver_noting

    def _create_noting_handler(self, *args: Any, **kwargs: Any) -> Callable[[Any], Any]:
        handle = self._create_handler(*args, **kwargs)

        def handle_noting(message: Any) -> Any:
            try:
                message.queuescope_queue = self._popped_from or self._queue_by_tag(message)
            except Exception as error:
                self._features.fail(error, "notes", "give_back")
            self._message = message
            return handle(message)

        return handle_noting

    def _queue_by_tag(self, message: Any) -> str | None:
        tag = message.delivery_info.get("consumer_tag")
        if tag not in self._queues_by_tag:
            tags = self._consumer.task_consumer._active_tags
            self._queues_by_tag = {each: queue for queue, each in tags.items()}
        return self._queues_by_tag.get(tag)

    def _update_noting_strategies(self) -> None:
        """Each strategy keeps the `send` that it finds now, and uses it for `task-received` alone."""
        dispatcher = self._consumer.event_dispatcher
        if dispatcher is None:
            self._update_strategies()
            return
        send = dispatcher.send

        def send_noting(kind: str, **fields: Any) -> Any:
            try:
                message = self._message
                fields["queue"] = message.queuescope_queue
                if message.headers.get("group"):
                    fields.update(_workflow_of(message))
            except Exception as error:
                self._features.fail(error, "notes")
            return send(kind, **fields)

        dispatcher.send = send_noting
        try:
            self._update_strategies()
        finally:
            dispatcher.send = send


def _workflow_of(message: Any) -> dict[str, str]:
    fields = {"group_id": str(message.headers["group"])}
    try:
        return fields | {"chord_id": str(message.payload[2]["chord"]["options"]["task_id"])}
    except (LookupError, TypeError):
        return fields
