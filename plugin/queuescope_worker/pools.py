"""Where each pool keeps the tasks that wait for a slot, and how one is taken out before it starts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from celery.worker import state

from queuescope_worker.features import Unavailable

_KINDS = {f"celery.concurrency.{name}": name for name in ("prefork", "thread", "gevent", "solo")}

# Returns True when the broker has the task again, and False when it must run here after all.
HandBack = Callable[[Any], bool]


def pool_kind(pool: Any) -> str | None:
    return _KINDS.get(type(pool).__module__)


def _request_of(options: dict[str, Any]) -> Any:
    return getattr(options.get("accept_callback"), "__self__", None)


class PreforkSlots:
    def __init__(self, consumer: Any) -> None:
        worker = consumer.controller
        if not consumer.hub or worker.process_task != worker._process_task_sem:
            raise Unavailable("This prefork pool passes tasks straight to its processes.")
        self._semaphore = worker.semaphore

    def has_free(self) -> bool:
        return bool(self._semaphore.value > 0)

    def waiting(self) -> list[Any]:
        return [args[0] for _, args, _ in self._semaphore._waiting]

    def withdraw(self, request: Any, hand_back: HandBack) -> None:
        # Only the event loop starts a waiter, and this runs on it.
        waiters = self._semaphore._waiting
        waiter = next((each for each in reversed(waiters) if each[1][0] is request), None)
        if waiter and hand_back(request):
            waiters.remove(waiter)


class ThreadSlots:
    def __init__(self, consumer: Any) -> None:
        if not consumer.hub:
            raise Unavailable("This thread pool runs without Celery's event loop.")
        self._consumer = consumer
        apply = consumer.pool.on_apply

        def apply_noting(*args: Any, **options: Any) -> Any:
            result = apply(*args, **options)
            if request := _request_of(options):
                request.queuescope_future = result.f
            return result

        consumer.pool.on_apply = apply_noting

    def has_free(self) -> bool:
        return len(state.reserved_requests) < int(self._consumer.pool.limit)

    def waiting(self) -> list[Any]:
        futures = ((each, getattr(each, "queuescope_future", None)) for each in self._reserved())
        return [each for each, future in futures if future and not (future.running() or future.done())]

    def withdraw(self, request: Any, hand_back: HandBack) -> None:
        if not request.queuescope_future.cancel():
            return
        is_back = False
        try:
            is_back = hand_back(request)
        finally:
            if not is_back:
                self._consumer.on_task_request(request)

    def _reserved(self) -> list[Any]:
        return [each for each in state.requests.copy().values() if each in state.reserved_requests]


class _Recalled(BaseException):
    pass


class GeventSlots:
    """With the pool full, the consumer's greenlet waits with one task, and leaves the rest unread in its socket.

    Only that greenlet may use the connection. So it is woken, and offers that task and each one that follows.
    """

    def __init__(self, consumer: Any, offer: HandBack) -> None:
        import gevent

        self._gevent = gevent
        self._pool = consumer.pool
        self._reader = gevent.getcurrent()
        self._offer = offer
        self._apply = consumer.pool.on_apply
        self._is_blocked = False
        self._is_offering = False
        self._kept: list[tuple[tuple[Any, ...], dict[str, Any]]] = []
        consumer.pool.on_apply = self._apply_or_offer

    def has_free(self) -> bool:
        return not self._pool._pool.full()

    def wake(self) -> None:
        def interrupt() -> None:
            # The hub runs this, so the greenlet is still at the one point where it yields: before it has a slot.
            if self._is_blocked:
                self._reader.throw(_Recalled())

        self._gevent.get_hub().loop.run_callback(interrupt)

    def _apply_or_offer(self, *args: Any, **options: Any) -> Any:
        if self.has_free() or self._gevent.getcurrent() is not self._reader:
            return self._apply(*args, **options)
        if self._is_offering:
            # It arrived while the consumer was being cancelled. To wait for a slot here would hold up the rest.
            if not self._is_taken(options):
                self._kept.append((args, options))
            return None
        try:
            return self._wait_or_offer(args, options)
        finally:
            while self._kept:
                self._wait_or_offer(*self._kept.pop(0))

    def _wait_or_offer(self, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        while True:
            self._is_offering = True
            try:
                if not self.has_free() and self._is_taken(options):
                    return None
            finally:
                self._is_offering = False
            self._is_blocked = True
            try:
                return self._apply(*args, **options)
            except _Recalled:
                pass
            finally:
                self._is_blocked = False

    def _is_taken(self, options: dict[str, Any]) -> bool:
        request = _request_of(options)
        return request is not None and self._offer(request)
