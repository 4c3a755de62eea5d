"""Events folded by task: what ingest carries from the broker to the database."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from math import isfinite
from typing import Any

import msgpack
import zstandard

from queuescope.shared.base.masking import ARGUMENT_LIMIT, displayable
from queuescope.shared.protocol.messages import LATEST_EPOCH_SECONDS, UNREADABLE, epoch_seconds, label
from queuescope.shared.protocol.routing import Routes
from queuescope.shared.runs.tallies import (
    EVENT_NAMES,
    FAILED,
    RECEIVED,
    REJECTED,
    REQUEUED,
    RETRIED,
    SENT,
    STARTED,
    SUCCEEDED,
)

TRACEBACK_LIMIT = 20_000
_MOST_RETRIES = 2**30

# (time, kind, retries, worker, the ETA or the runtime). Absent values are 0 or "", so steps always sort.
Step = tuple[float, int, int, str, float]
# A task's news is [steps, call, route, result, error]. Each of the last four is () or a tuple that starts
# with its event's time, so the latest is simply the greatest:
#   call (time, name, args, kwargs, root id, parent id)    route (time, queue)
#   result (time, text)                                    error (time, exception, traceback)
News = list[Any]
STEPS, CALL, ROUTE, RESULT, ERROR = range(5)

_KINDS = {f"task-{name}": kind for kind, name in enumerate(EVENT_NAMES)}
# A worker that cancels a task on losing its connection leaves the message to be delivered again.
_KINDS["task-cancelled"] = _KINDS.pop("task-requeued")
_WORKER_EVENTS = {"worker-online", "worker-heartbeat", "worker-offline"}

_common_label: Callable[[object], str] = lru_cache(maxsize=8192)(label)
_is_plain_id = re.compile(r"[ -~]{1,255}").fullmatch


@dataclass(slots=True)
class Batch:
    runs: dict[str, News] = field(default_factory=dict)
    # name -> (heard at, online at, alive at, offline at, version)
    workers: dict[str, tuple[Any, ...]] = field(default_factory=dict)
    events: int = 0
    malformed: int = 0
    # Spans of time all of whose events are in this batch or in an earlier one.
    covers: list[tuple[float, float]] = field(default_factory=list)

    def merge(self, other: "Batch") -> None:
        for task_id, news in other.runs.items():
            if (mine := self.runs.setdefault(task_id, news)) is not news:
                self.runs[task_id] = _joined(mine, news)
        for name, signs in other.workers.items():
            self.note_worker(name, signs)
        self.events += other.events
        self.malformed += other.malformed
        self.covers += other.covers

    def take_own_runs_from(self, later: "Batch") -> None:
        for task_id in self.runs.keys() & later.runs.keys():
            self.runs[task_id] = _joined(self.runs[task_id], later.runs.pop(task_id))

    def note_worker(self, name: str, signs: tuple[Any, ...]) -> None:
        self.workers[name] = tuple(map(max, self.workers.get(name, signs), signs))

    def pack(self) -> bytes:
        fields = (self.runs, self.workers, self.events, self.malformed, self.covers)
        return zstandard.compress(msgpack.packb(fields), 1)

    @classmethod
    def unpack(cls, packed: bytes) -> "Batch":
        runs, workers, events, malformed, covers = msgpack.unpackb(
            zstandard.decompress(packed), use_list=False
        )
        return cls(runs, workers, events, malformed, list(covers))


class Folder:
    """Folds decoded event messages into a batch whose text is masked, cut and storable."""

    def __init__(self, *, store_args: bool) -> None:
        self.routes = Routes()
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
        for news in batch.runs.values():
            if news[CALL]:
                at, name, event = news[CALL]
                news[CALL] = (
                    at,
                    name,
                    self._argument(event.get("args")),
                    self._argument(event.get("kwargs")),
                    _id(event.get("root_id")),
                    _id(event.get("parent_id")),
                )
            if news[RESULT]:
                news[RESULT] = (news[RESULT][0], self._argument(news[RESULT][1]))
            if news[ERROR]:
                at, exception, traceback = news[ERROR]
                news[ERROR] = (at, _text(exception, ARGUMENT_LIMIT), _text(traceback, TRACEBACK_LIMIT))
        return batch

    def _argument(self, value: object) -> str:
        return displayable(str(value)) if self._store_args and value is not None else ""

    def _add_event(self, event: dict[str, Any]) -> None:
        kind = _KINDS.get(event["type"])
        if kind is None and event["type"] not in _WORKER_EVENTS:
            return  # an application's own event
        at = event["timestamp"] + 0.0
        if not 0 < at < LATEST_EPOCH_SECONDS:
            raise ValueError
        if kind is None:
            self._add_worker_event(event, at)
            return
        task_id = event["uuid"]
        runs = self._batch.runs
        if (news := runs.get(task_id)) is None:
            if not (task_id := _id(task_id)):
                raise ValueError
            news = runs.get(task_id) or [[], (), (), (), ()]
        worker = "" if kind == SENT else _common_label(event.get("hostname") or "")
        retries, number = 0, 0.0
        if kind <= RECEIVED:
            if event.get("retries"):
                retries = min(max(int(event["retries"]), 0), _MOST_RETRIES)
            if event.get("eta"):
                number = epoch_seconds(event["eta"]) or 0.0
            name = _common_label(event.get("name") or "")
            if kind == SENT:
                route = (at, self._queue_of(event))
                news[ROUTE] = max(route, news[ROUTE])
            if not news[CALL] or (at, name) > news[CALL][:2]:
                news[CALL] = (at, name, event)
        elif kind == STARTED:
            pass
        elif kind == SUCCEEDED:
            runtime = event.get("runtime")
            number = max(runtime + 0.0, 1e-9) if runtime is not None and isfinite(runtime) else 0.0
            if not news[RESULT] or at > news[RESULT][0]:
                news[RESULT] = (at, event.get("result"))
        elif kind in (FAILED, RETRIED):
            if not news[ERROR] or at > news[ERROR][0]:
                news[ERROR] = (at, event.get("exception"), event.get("traceback"))
        elif kind == REJECTED and event.get("requeue"):
            kind = REQUEUED
        news[STEPS].append((at, kind, retries, worker, number))
        runs[task_id] = news

    def _queue_of(self, event: dict[str, Any]) -> str:
        exchange, routing_key = event.get("exchange") or "", event.get("routing_key") or ""
        return self.routes.queue_for(exchange, routing_key, event.get("queue")) or ""

    def _add_worker_event(self, event: dict[str, Any], at: float) -> None:
        kind = event["type"]
        online, offline = at * (kind == "worker-online"), at * (kind == "worker-offline")
        signs = (time.time(), online, at - offline, offline, label(event.get("sw_ver") or ""))
        self._batch.note_worker(label(event["hostname"]), signs)


def _joined(one: News, other: News) -> News:
    return [(*one[STEPS], *other[STEPS]), *map(max, one[CALL:], other[CALL:])]


def _id(value: Any) -> str:
    if type(value) is str and _is_plain_id(value):
        return value
    return "" if value is None else label(value)


def _text(value: object, limit: int) -> str:
    return "" if value is None else displayable(str(value), limit)
