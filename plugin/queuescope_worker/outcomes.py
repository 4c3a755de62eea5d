"""Sends a task's whole message when it may be needed for a retry, and the endings that have no event."""

from __future__ import annotations

import time
from typing import Any

from celery import signals
from celery.exceptions import Ignore, Reject, Retry, Terminated
from celery.worker import state
from celery.worker.request import Request

from queuescope_worker.features import Features
from queuescope_worker.holdings import members
from queuescope_worker.outbox import Outbox, retries_of

_LONG_RUN_SECONDS = 2
# What `Task.replace` raises. The run goes on under the same id.
_REPLACED = ("Replaced by new task",)


def sends_task_events(consumer: Any) -> bool:
    """Without them Queuescope would never learn that a run succeeded, and so would keep its message."""
    dispatcher = consumer.event_dispatcher
    return bool(dispatcher and dispatcher.enabled and (not dispatcher.groups or "task" in dispatcher.groups))


class Outcomes:
    def __init__(self, consumer: Any, features: Features, outbox: Outbox) -> None:
        self._consumer = consumer
        self._features = features
        self._outbox = outbox
        with features.guard("messages", "notes"):
            self._watch_requests()
            signals.task_unknown.connect(self._on_unknown_task)

    def send_long_runs(self) -> None:
        with self._features.guard("messages"):
            started_by = time.time() - _LONG_RUN_SECONDS
            for request in members(state.active_requests):
                if request.time_start <= started_by and not hasattr(request, "queuescope_sent"):
                    request.queuescope_sent = True
                    self._send_message(request, "running")

    def _watch_requests(self) -> None:
        on_failure, on_timeout = Request.on_failure, Request.on_timeout

        def on_failure_watched(request: Any, exc_info: Any, *args: Any, **kwargs: Any) -> Any:
            ending = None
            with self._features.guard("messages", "notes"):
                ending = self._on_failure(request, exc_info.exception)
            try:
                return on_failure(request, exc_info, *args, **kwargs)
            finally:
                # The later ending counts, and Celery 5.7 has just reported a rejection as a failure.
                if ending:
                    with self._features.guard("notes"):
                        self._send_note(request, ending)

        def on_timeout_watched(request: Any, soft: bool, *args: Any, **kwargs: Any) -> Any:
            if not soft:
                with self._features.guard("messages"):
                    self._send_message(request, "failed")
            return on_timeout(request, soft, *args, **kwargs)

        Request.on_failure, Request.on_timeout = on_failure_watched, on_timeout_watched

    def _on_failure(self, request: Any, error: Any) -> str | None:
        """Returns the ending, if it is one that Celery has no event for."""
        if type(error).__name__ == "ExceptionWithTraceback":
            error = error.exc
        if isinstance(error, Ignore):
            return None if error.args == _REPLACED else "ignored"
        if isinstance(error, Reject):
            # A message that was acknowledged early cannot be requeued.
            if request.acknowledged or not error.requeue:
                self._send_message(request, "rejected")
            return "rejected" if request.acknowledged else None
        if not isinstance(error, (Retry, Terminated)):
            self._send_message(request, "failed")
        return None

    def _on_unknown_task(self, message: Any, id: str, **_: Any) -> None:
        with self._features.guard("messages"):
            if "messages" in self._features and sends_task_events(self._consumer):
                self._outbox.add_message("failed", id, message.headers.get("retries") or 0, message)

    def _send_message(self, request: Any, reason: str) -> None:
        if "messages" in self._features and self._is_reported(request):
            self._outbox.add_message(reason, request.id, retries_of(request), request.message)

    def _send_note(self, request: Any, kind: str) -> None:
        if "notes" in self._features and self._is_reported(request):
            self._outbox.add_note(kind, request.id, retries_of(request))

    def _is_reported(self, request: Any) -> bool:
        return request.task.send_events and sends_task_events(self._consumer)
