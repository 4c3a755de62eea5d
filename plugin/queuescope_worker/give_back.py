"""Returns the tasks that wait for a slot, and takes no more until a slot is free."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable
from typing import Any
from weakref import WeakSet

from celery.worker import state

from queuescope_worker.arrivals import queue_of
from queuescope_worker.features import Unavailable, log
from queuescope_worker.holdings import is_stopping
from queuescope_worker.intakes import RabbitIntake, RedisIntake
from queuescope_worker.links import is_redis
from queuescope_worker.outbox import Outbox, retries_of
from queuescope_worker.outcomes import sends_task_events
from queuescope_worker.pools import GeventSlots, PreforkSlots, ThreadSlots, pool_kind

_CHECK_SECONDS = 0.05
# The event loop has other work too. What is left goes back at the next check.
_TURN_SECONDS = 0.25
_GEVENT_WAIT_SECONDS = 1.0
_LISTED_IDS = 1000


class GiveBack:
    def __init__(self, consumer: Any, outbox: Outbox) -> None:
        self._consumer = consumer
        self._outbox = outbox
        self._slots = _slots_of(consumer, self._offer)
        self._intake: RedisIntake | RabbitIntake
        # One for each time of holding back, so that a check left over from an earlier one does nothing.
        self._hold: object | None = None
        self._queues: list[str] | None = None
        self._is_talking = False
        self._returned: list[str] = []
        self._kept: Counter[str] = Counter()
        # Those that it has decided to keep.
        self._settled: WeakSet[Any] = WeakSet()

    @property
    def is_holding(self) -> bool:
        return self._hold is not None

    def on_connected(self) -> None:
        self._hold = None
        self._intake = (RedisIntake if is_redis(self._consumer) else RabbitIntake)(self._consumer)

    def begin(self, queues: list[str] | None = None, only_new: bool = False, **_: Any) -> dict[str, Any]:
        """Returns only tasks of `queues`, if given. With `only_new`, it keeps those that wait already."""
        if self._is_talking and not isinstance(self._slots, GeventSlots):
            raise Unavailable("The worker is giving tasks back already.")
        self._returned, self._kept = [], Counter()
        remaining, was_holding = 0, self.is_holding
        if not self._slots.has_free():
            if self.is_holding and queues is not None:
                queues = None if self._queues is None else [*{*self._queues, *queues}]
            self._queues = queues
            if not self.is_holding:
                self._hold = object()
                self._check_later(self._hold)
            if isinstance(self._slots, GeventSlots):
                self._wake(self._slots)
            else:
                if not (only_new and was_holding):
                    self._settled = WeakSet(self._slots.waiting() if only_new else ())
                remaining = self._sweep(self._slots)
        return {
            "count": len(self._returned),
            "task_ids": self._returned[:_LISTED_IDS],
            "remaining": remaining,
            "kept": dict(self._kept),
            "holding_back": self.is_holding,
        }

    def _check_later(self, hold: object) -> None:
        self._consumer.timer.call_after(_CHECK_SECONDS, self._check, (hold,))

    def _check(self, hold: object) -> None:
        if hold is not self._hold or is_stopping():
            return
        try:
            if not self._slots.has_free():
                if not isinstance(self._slots, GeventSlots):
                    self._returned = []
                    self._sweep(self._slots)
                self._check_later(hold)
                return
        except Exception:
            log.warning("Could not go on giving tasks back", exc_info=True)
        self._hold = None
        # As add_consumer does it, so that Celery handles a broken connection in its own way.
        self._consumer.call_soon(self._resume, self._intake)

    def _resume(self, intake: RedisIntake | RabbitIntake) -> None:
        if intake is self._intake and not self.is_holding and not is_stopping():
            intake.resume()

    def _stop_intake(self) -> None:
        # Waiting for RabbitMQ's answer delivers other messages and commands, which lead back here.
        if not self._is_talking:
            self._is_talking = True
            try:
                self._intake.stop()
            finally:
                self._is_talking = False

    def _sweep(self, slots: PreforkSlots | ThreadSlots) -> int:
        """Returns how many it had no time for."""
        self._stop_intake()
        waiting = [each for each in slots.waiting() if each not in self._settled]
        ends = time.monotonic() + _TURN_SECONDS
        try:
            while waiting and time.monotonic() < ends:
                # On Redis each goes to the head of its queue, so the oldest must go last.
                request = waiting.pop(-1 if isinstance(self._intake, RedisIntake) else 0)
                if self._may_return(request):
                    slots.withdraw(request, self._hand_back)
        finally:
            self._intake.rest()
        return len(waiting)

    def _wake(self, slots: GeventSlots) -> None:
        slots.wake()
        ends = time.monotonic() + _GEVENT_WAIT_SECONDS
        count = -1
        while (self._is_talking or count != len(self._returned)) and time.monotonic() < ends:
            count = len(self._returned)
            time.sleep(2 * _CHECK_SECONDS)

    def _offer(self, request: Any) -> bool:
        """On gevent, for each task that finds the pool full."""
        if not self.is_holding:
            return False
        try:
            self._stop_intake()
            return self._may_return(request) and self._hand_back(request)
        except Exception:
            log.warning("Could not stop taking tasks", exc_info=True)
            return False
        finally:
            if not self._is_talking:
                self._intake.rest()

    def _may_return(self, request: Any) -> bool:
        queue = queue_of(request.message)
        if self._queues is not None and queue not in self._queues:
            return self._keep(request, "other_queue")
        if queue is None or not self._intake.can_take_back(queue):
            return self._keep(request, "unsafe_queue")
        if request.id in state.revoked or (request.stamped_headers and state.revoked_stamps):
            # The next worker might not know that.
            return self._keep(request, "revoked")
        if hasattr(request, "queuescope_hurried"):
            # Its message still has the ETA.
            return self._keep(request, "run_now")
        return True

    def _hand_back(self, request: Any) -> bool:
        queue = queue_of(request.message)
        try:
            if queue is None or not self._intake.put_back(request.message, queue):
                return self._keep(request, "not_its_own")
        except Exception:
            log.warning("Could not give back task %s", request.id, exc_info=True)
            return self._keep(request, "broker_error")
        request.acknowledged = True
        state.task_ready(request)
        self._returned.append(str(request.id))
        if request.task.send_events and sends_task_events(self._consumer):
            self._outbox.add_note("given-back", request.id, retries_of(request), queue=queue)
        return True

    def _keep(self, request: Any, reason: str) -> bool:
        self._settled.add(request)
        self._kept[reason] += 1
        return False


def _slots_of(consumer: Any, offer: Callable[[Any], bool]) -> PreforkSlots | ThreadSlots | GeventSlots:
    kind = pool_kind(consumer.pool)
    if kind == "prefork":
        return PreforkSlots(consumer)
    if kind == "thread":
        return ThreadSlots(consumer)
    if kind == "gevent":
        return GeventSlots(consumer, offer)
    if kind == "solo":
        raise Unavailable("A solo worker cannot act on a command while it runs a task.")
    raise Unavailable(f"The plugin does not know the pool {type(consumer.pool).__module__}.")
