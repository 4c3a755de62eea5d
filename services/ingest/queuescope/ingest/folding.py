"""Folds events into a batch whose text is masked, cut and storable."""

import time
from collections.abc import Callable
from functools import lru_cache
from math import isfinite
from typing import Any

import zstandard

from queuescope.ingest.batch import CALL, ERRORS, NAMING, RESULT, ROUTE, STEPS, Batch, News, WorkerSigns
from queuescope.ingest.clocks import Clocks
from queuescope.ingest.queue_inference import QueueInference
from queuescope.shared.base.masking import ARGUMENT_LIMIT, displayable
from queuescope.shared.protocol.events import (
    EVENT_NAMES,
    FAILED,
    IGNORED,
    RECEIVED,
    REJECTED,
    REQUEUED,
    RETRIED,
    REVOKED,
    SENT,
    STARTED,
    SUCCEEDED,
)
from queuescope.shared.protocol.messages import (
    LABEL_LIMIT,
    LATEST_EPOCH_SECONDS,
    UNREADABLE,
    epoch_seconds,
    label,
)
from queuescope.shared.protocol.routing import Routes
from queuescope.shared.runs.errors import unwrapped
from queuescope.shared.runs.rows import INFERRED_AT
from queuescope.shared.runs.stamps import to_microsecond
from queuescope.shared.runs.steps import AT, GIVEN_BACK, REVOKE_REASONS

TRACEBACK_LIMIT = 20_000
_MOST_RETRIES = 2**30
_RANK = slice(3)

_KINDS = {f"task-{name}": kind for kind, name in enumerate(EVENT_NAMES)}
# A worker that cancels a task on losing its connection leaves the message to be delivered again.
_KINDS["task-cancelled"] = _KINDS.pop("task-requeued")
del _KINDS["task-ignored"]
# What the worker plugin reports because Celery has no event for it.
_GIVEN_BACK_NOTE = "queuescope-given-back"
_KINDS |= {"queuescope-ignored": IGNORED, "queuescope-rejected": REJECTED, _GIVEN_BACK_NOTE: REQUEUED}
_WORKER_EVENTS = {"worker-online", "worker-heartbeat", "worker-offline"}

_common_label: Callable[[object], str] = lru_cache(maxsize=8192)(label)


class BatchBuilder:
    def __init__(self, *, store_args: bool, clocks: Clocks | None = None) -> None:
        self._clocks = clocks
        self.routes = Routes()
        self.inference = QueueInference()
        self._store_args = store_args
        self._batch = Batch()

    def add(self, message: Any) -> None:
        batch = self._batch
        for event in message if type(message) is list else (message,):
            try:
                self._add_event(event)
                batch.events += 1
            except UNREADABLE:
                batch.malformed += 1

    def count_malformed(self) -> None:
        self._batch.malformed += 1

    def take(self) -> Batch:
        """Text is cleaned only here, once for the event that won."""
        batch, self._batch = self._batch, Batch()
        for task_id, news in batch.runs.items():
            if news[CALL]:
                at, event = news[CALL]
                news[CALL] = (at, self._argument(event.get("args")), self._argument(event.get("kwargs")))
                retries, kind, at, name, event = news[NAMING]
                root_id, parent_id = event.get("root_id"), event.get("parent_id")
                root_id = task_id if root_id == task_id else _id(root_id)
                news[NAMING] = (retries, kind, at, name, root_id, "" if parent_id is None else _id(parent_id))
                if not news[ROUTE] and (queue := self._queue_of_receipt(event, name)):
                    news[ROUTE] = (INFERRED_AT, queue)
            if news[RESULT]:
                at, result = news[RESULT]
                news[RESULT] = (at, self._argument(result))
        return batch

    def empty(self) -> Batch:
        return Batch()

    def unpack(self, packed: bytes, events: int) -> Batch:
        try:
            return Batch.unpack(packed)
        except (*UNREADABLE, zstandard.ZstdError):
            return Batch(malformed=events)

    def _argument(self, value: object) -> str:
        return displayable(str(value)) if self._store_args and value is not None else ""

    def _add_event(self, event: dict[str, Any]) -> None:
        kind = _KINDS.get(event["type"])
        if kind is None and event["type"] not in _WORKER_EVENTS:
            return  # an application's own event
        at = to_microsecond(event["timestamp"])
        if not INFERRED_AT < at < LATEST_EPOCH_SECONDS:
            raise ValueError
        if kind is None:
            self._add_worker_event(event, at)
            return
        task_id = event["uuid"]
        runs = self._batch.runs
        if is_new := (news := runs.get(task_id)) is None:
            if not (task_id := _id(task_id)):
                raise ValueError
            news = runs.get(task_id) or [[], (), (), (), (), ()]
        assert news
        worker = _common_label(event.get("hostname") or "") if kind else ""
        retries, number = 0, 0.0
        if kind <= RECEIVED:
            if event.get("retries"):
                retries = min(max(int(event["retries"]), 0), _MOST_RETRIES)
            if event.get("eta"):
                number = to_microsecond(epoch_seconds(event["eta"]) or 0.0)
            naming = news[NAMING]
            if not naming or (retries, kind, at) < naming[_RANK]:
                naming = (retries, kind, at, _common_label(event.get("name") or ""), event)
            if kind == SENT:
                exchange, routing_key = event.get("exchange") or "", event.get("routing_key") or ""
                route = (at, self.routes.queue_for(exchange, routing_key, event.get("queue")) or "")
                if route > news[ROUTE]:
                    news[ROUTE] = route
                if self._clocks:
                    self._clocks.note_sending(task_id, at)
            elif event.get("group_id"):
                self._batch.groups[task_id] = (_id(event["group_id"]), _id(event.get("chord_id")) or None)
            if not news[CALL] or at > news[CALL][AT]:
                news[CALL] = (at, event)
            news[NAMING] = naming
        elif kind == SUCCEEDED:
            runtime = event.get("runtime")
            number = max(runtime + 0.0, 1e-9) if runtime is not None and isfinite(runtime) else 0.0
            if not news[RESULT] or at > news[RESULT][AT]:
                news[RESULT] = (at, event.get("result"))
        elif kind == REQUEUED and event["type"] == _GIVEN_BACK_NOTE:
            number = GIVEN_BACK
        elif kind != STARTED:
            kind, number = _note_trouble(news, event, at, kind)
        elif self._clocks:
            number = self._clocks.mark_of_start(task_id, worker, at)
        news[STEPS].append((at, kind, retries, worker, number))
        if is_new:
            runs[task_id] = news

    def _queue_of_receipt(self, event: dict[str, Any], name: str) -> str | None:
        # Only a worker with the plugin names it.
        if type(queue := event.get("queue")) is str:
            return _common_label(queue)
        return self.inference.queue_of(_common_label(event.get("hostname") or ""), name)

    def _add_worker_event(self, event: dict[str, Any], at: float) -> None:
        kind = event["type"]
        online, offline = at * (kind == "worker-online"), at * (kind == "worker-offline")
        signs = WorkerSigns(time.time(), online, at - offline, offline, label(event.get("sw_ver") or ""))
        self._batch.note_worker(name := label(event["hostname"]), signs)
        if self._clocks:
            self._clocks.note_heartbeat(name, at)


def _note_trouble(news: News, event: dict[str, Any], at: float, kind: int) -> tuple[int, float]:
    """Returns the kind and the number of the event's step."""
    if kind in (FAILED, RETRIED):
        exception = _text(event.get("exception"), ARGUMENT_LIMIT)
        news[ERRORS] += (unwrapped((at, exception, _text(event.get("traceback"), TRACEBACK_LIMIT))),)
    elif kind == REVOKED:
        reason = next((word for word in ("expired", "terminated") if event.get(word)), REVOKE_REASONS[-1])
        return kind, float(REVOKE_REASONS.index(reason))
    return REQUEUED if kind == REJECTED and event.get("requeue") else kind, 0.0


def _id(value: Any) -> str:
    if type(value) is str and 0 < len(value) <= LABEL_LIMIT and value.isascii() and "\0" not in value:
        return value
    return "" if value is None else label(value)


def _text(value: object, limit: int) -> str:
    return "" if value is None else displayable(str(value), limit)
