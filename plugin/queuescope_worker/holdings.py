"""Every task that the worker has taken, without its arguments."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from typing import Any

from celery.worker import state
from celery.worker.request import Request

from queuescope_worker.arrivals import queue_of
from queuescope_worker.features import Features


def is_stopping() -> bool:
    # The value is an exit code, so 0 counts.
    return state.should_stop is not None and state.should_stop is not False


def members(requests: Any) -> list[Any]:
    """Of one of Celery's weak sets. Copying is atomic, where iterating would race with other threads."""
    return [request for reference in requests.data.copy() if (request := reference()) is not None]


def timers_of(consumer: Any) -> Iterator[tuple[Any, Any]]:
    """Each delayed request, with its place in the timer."""
    for place in list(consumer.timer.schedule._queue):
        if place.entry.args and isinstance(place.entry.args[0], Request) and _is_pending(place):
            yield place.entry.args[0], place


def _is_pending(place: Any) -> bool:
    # On gevent a place is a greenlet, which stays listed while it waits for a slot.
    has_fired = not isinstance(place, tuple) and (place.gr_frame is not None or place.dead)
    return not (place.entry.canceled or has_fired)


def rate_limited(consumer: Any) -> list[Any]:
    buckets = [bucket for bucket in list(consumer.task_buckets.values()) if bucket]
    return [request for bucket in buckets for request, _ in bucket.contents.copy()]


class Holdings:
    def __init__(self, consumer: Any, features: Features) -> None:
        self._consumer = consumer
        self._features = features
        self._at_close: dict[str, list[Any]] = {}
        self._on_close = consumer.blueprint.on_close
        consumer.blueprint.on_close = self._remember_and_close

    def holds_tasks(self) -> bool:
        """Besides running ones. It spares an idle worker the question."""
        waiting = self._at_close or self._waiting(delayed=False)
        return any(map(_is_waiting, chain(*waiting.values()))) or any(timers_of(self._consumer))

    def report(self, delayed: bool = True, most: int = 2000, **_: Any) -> dict[str, Any]:
        """A list of more than `most` is null, since writing it would stall the worker."""
        waiting = self._at_close or self._waiting(delayed)
        lists = {kind: list(filter(_is_waiting, requests)) for kind, requests in waiting.items()}
        # Read last, so that a task which starts meanwhile is in a list all the same.
        lists["running"] = members(state.active_requests)
        report = {kind: None if len(each) > most else list(map(_row, each)) for kind, each in lists.items()}
        return report if delayed else report | {"delayed": None}

    def _waiting(self, delayed: bool) -> dict[str, list[Any]]:
        return {
            "delayed": [request for request, _ in timers_of(self._consumer)] if delayed else [],
            "rate_limited": rate_limited(self._consumer),
            "reserved": members(state.reserved_requests),
        }

    def _remember_and_close(self) -> None:
        """Celery forgets what waits when a shutdown begins, but the broker gets it back only at the end."""
        with self._features.guard("held", "stand_in"):
            self._at_close = self._waiting(delayed=True)
        self._on_close()


def _is_waiting(request: Any) -> bool:
    return not (request.time_start or request.acknowledged)


def _row(request: Any) -> list[Any]:
    eta = request.eta.timestamp() if request.eta else None
    queue = queue_of(request.message)
    return [str(request.id), str(request.name), queue, request.time_start, eta, request.acknowledged]
