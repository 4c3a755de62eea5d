"""Passes on what tasks give to `update_state`: the latest of each task, about once a second."""

from __future__ import annotations

import json
import math
import os
import socket
import time
from contextlib import suppress
from typing import Any

from celery.app.task import Task
from celery.utils.saferepr import saferepr

from queuescope_worker.features import Features, Unavailable
from queuescope_worker.outbox import Outbox
from queuescope_worker.outcomes import sends_task_events
from queuescope_worker.pools import pool_kind

_TEXT_CHARACTERS = 1024
_DATAGRAM_BYTES = 32 * 1024
_BUFFER_BYTES = 4 * 1024 * 1024
_READS_AT_ONCE = 5000
_SEND_SECONDS = 1


class Progress:
    def __init__(self, consumer: Any, features: Features, outbox: Outbox) -> None:
        self._consumer = consumer
        self._features = features
        self._outbox = outbox
        self._latest: dict[str, dict[str, Any]] = {}
        self._sent_at = 0.0
        self._pid = os.getpid()
        self._sockets: tuple[socket.socket, socket.socket] | None = None
        if pool_kind(consumer.pool) == "prefork":
            if not consumer.pool.forking_enable:
                raise Unavailable("The pool's processes are spawned, so they cannot reach the plugin.")
            # The pool's processes inherit these. A datagram is written whole or not at all, and never waits.
            self._sockets = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
            self._sockets[1].setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
            for each in self._sockets:
                each.setblocking(False)
        self._watch_tasks()

    def collect(self) -> None:
        with self._features.guard("progress"):
            if self._sockets:
                with suppress(BlockingIOError):
                    for _ in range(_READS_AT_ONCE):
                        update = json.loads(self._sockets[0].recv(_DATAGRAM_BYTES))
                        self._latest[update["task_id"]] = update
            if self._latest and time.monotonic() - self._sent_at >= _SEND_SECONDS:
                self._sent_at = time.monotonic()
                updates = [self._latest.pop(task_id) for task_id in list(self._latest)]
                for update in updates if sends_task_events(self._consumer) else ():
                    self._outbox.add_note("progress", **update)

    def _watch_tasks(self) -> None:
        update_state = Task.update_state

        def update_state_watched(
            task: Any, task_id: Any = None, state: Any = None, meta: Any = None, *args: Any, **kwargs: Any
        ) -> Any:
            result = update_state(task, task_id, state, meta, *args, **kwargs)
            # Nothing is caught broadly here: a soft time limit may strike, and belongs to the task.
            with suppress(OSError, TypeError, ValueError, OverflowError, AttributeError):
                request = task.request
                if task.send_events and request.id and task_id in (None, request.id) and not request.is_eager:
                    self._pass_on(_describe(request, state, meta))
            return result

        Task.update_state = update_state_watched

    def _pass_on(self, update: dict[str, Any]) -> None:
        if "progress" not in self._features:
            return
        if os.getpid() == self._pid:
            self._latest[update["task_id"]] = update
        elif self._sockets and len(datagram := json.dumps(update).encode()) <= _DATAGRAM_BYTES:
            self._sockets[1].send(datagram)


def _describe(request: Any, state: Any, meta: Any) -> dict[str, Any]:
    update = {
        "task_id": request.id,
        "retries": request.retries or 0,
        "timestamp": time.time(),
        "state": None if state is None else str(state)[:100],
        "meta": None if meta is None else saferepr(meta, _TEXT_CHARACTERS)[:_TEXT_CHARACTERS],
    }
    for name in ("current", "total"):
        number = meta.get(name) if isinstance(meta, dict) else None
        update[name] = float(number) if isinstance(number, (int, float)) and math.isfinite(number) else None
    return update
