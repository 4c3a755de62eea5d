"""Costly readings that requests share, so that more viewers do not mean more work. Actions drop them."""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Coroutine, Hashable
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any, Generic, TypeVar

from queuescope.api.web.context import Context, Kept
from queuescope.shared.base.clock import now
from queuescope.shared.base.errors import QueuescopeError
from queuescope.shared.base.readings import SharedReading

_MOST_READINGS = 200
_PATIENCE_SECONDS = 0.7
# A reading rests this many times as long as it took, so none takes over a twentieth of the time.
_REST_FACTOR = 20
# Overdue by more, a reading is from an earlier visit, and must not pass for the present.
_GRACE_SECONDS = 15

Value = TypeVar("Value")


@dataclass(frozen=True)
class Reading(Generic[Value]):
    """With neither a value nor an error, the first read is still under way."""

    value: Value | None = None
    error: str | None = None
    taken_at: datetime | None = None
    cost_seconds: float = 0

    def is_older_than(self, seconds: float, grace_seconds: float = 0) -> bool:
        rest_seconds = seconds if self.error else max(seconds, _REST_FACTOR * self.cost_seconds)
        return not self.taken_at or (now() - self.taken_at).total_seconds() > rest_seconds + grace_seconds


@dataclass
class _Slot:
    last: Reading[Any] = Reading()
    task: asyncio.Task[None] | None = None

    async def fill(self, read: Callable[[], Awaitable[Any]]) -> None:
        began = now()
        value = error = None
        try:
            value = await read()
        except QueuescopeError as failure:
            error = str(failure)
        finally:
            self.task = None
        self.last = Reading(value, error, began, (now() - began).total_seconds())


class _PageReadings:
    def __init__(self) -> None:
        self._slots: OrderedDict[Hashable, _Slot] = OrderedDict()

    async def get(
        self, key: Hashable, read: Callable[[], Awaitable[Value]], max_age_seconds: float
    ) -> Reading[Value]:
        slot = self._slots.setdefault(key, _Slot())
        self._slots.move_to_end(key)
        if len(self._slots) > _MOST_READINGS:
            self._slots.popitem(last=False)
        if not slot.task and slot.last.is_older_than(max_age_seconds):
            if slot.last.is_older_than(max_age_seconds, grace_seconds=_GRACE_SECONDS):
                slot.last = Reading()
            slot.task = asyncio.create_task(slot.fill(read))
        if task := slot.task:
            await asyncio.wait([task], timeout=_PATIENCE_SECONDS)
            if task.done():
                task.result()
        return slot.last

    def outdate(self, key: Hashable) -> None:
        if slot := self._slots.get(key):
            slot.last = Reading()

    def forget(self) -> None:
        self._slots.clear()


_page_readings = Kept(lambda _: _PageReadings(), forget=_PageReadings.forget)


async def page_reading(
    context: Context, key: Hashable, read: Callable[[], Awaitable[Value]], max_age_seconds: float
) -> Reading[Value]:
    """For a page that must not wait: a slow read goes on behind it, and it shows the one before meanwhile."""
    return await _page_readings(context).get(key, read, max_age_seconds)


def outdate_page_reading(context: Context, key: Hashable) -> None:
    """For a reading that a person has just asked for, which an earlier one must not answer."""
    _page_readings(context).outdate(key)


def shared_reading(read: Callable[[Context], Coroutine[Any, Any, Value]]) -> Kept[SharedReading[Value]]:
    """Declares a reading that callers wait for. Use it as `await reading(context).get(max_age_seconds)`."""
    return Kept(lambda context: SharedReading(partial(read, context)), forget=SharedReading.forget)
