"""Answers Queuescope's polls while the worker cannot: in a warm shutdown, or during a solo worker's task."""

from __future__ import annotations

import time
from typing import Any

from celery.utils.collections import AttributeDict
from celery.worker import state
from celery.worker.control import Panel

from queuescope_worker.holdings import is_stopping, members
from queuescope_worker.links import is_redis
from queuescope_worker.mailbox import Mailbox, is_from_queuescope
from queuescope_worker.pools import pool_kind

# These only read.
_ANSWERED = ("ping", "stats", "active_queues", "active", "conf", "registered", "queuescope_held")
_SOLO_SECONDS = 1
# Each mailbox is a queue on RabbitMQ, so a solo worker keeps its one from task to task.
_LINGER_SECONDS = 60


class StandIn:
    def __init__(self, consumer: Any) -> None:
        self._consumer = consumer
        self._is_solo = pool_kind(consumer.pool) == "solo"
        self._linger_seconds = 0 if is_redis(consumer) else _LINGER_SECONDS
        self._state = AttributeDict(app=consumer.app, hostname=consumer.hostname, consumer=consumer, tset=set)
        self._needed_at = 0.0
        self.mailbox: Mailbox | None = None

    def is_needed(self) -> bool:
        running = members(state.active_requests)
        if self._is_solo:
            return any(time.time() - request.time_start >= _SOLO_SECONDS for request in running)
        return bool(running) and is_stopping()

    def serve(self, connection: Any, wait_seconds: float) -> None:
        if self.is_needed():
            self._needed_at = time.monotonic()
            self.mailbox = self.mailbox or Mailbox(self._consumer, connection)
        elif self.mailbox and time.monotonic() - self._needed_at > self._linger_seconds:
            self.mailbox.close()
            self.mailbox = None
        if self.mailbox:
            for command in self.mailbox.commands(wait_seconds):
                if command["method"] in _ANSWERED and is_from_queuescope(command) and self.is_needed():
                    self.mailbox.reply(command, self._answer(command))

    def _answer(self, command: dict[str, Any]) -> Any:
        if command["method"] == "active_queues" and is_stopping():
            return []
        try:
            return Panel.data[command["method"]](self._state, **command.get("arguments") or {})
        except Exception as error:
            return {"error": type(error).__name__}
