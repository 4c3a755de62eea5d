"""Lets many callers share one costly read."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class SharedReading(Generic[Value]):
    """At most one read runs at a time, so calls that hang cannot pile up."""

    def __init__(self, read: Callable[[], Coroutine[Any, Any, Value]]) -> None:
        self._read = read
        self._task: asyncio.Task[Value] | None = None
        self._began = float("-inf")
        self.last_cost_seconds = 0.0

    async def get(self, max_age_seconds: float = 0, patience_seconds: float = 0.15) -> Value:
        """The result of a read that began at most that long ago.

        A read that is under way may be too old. It gets `patience_seconds` to finish and make way for a
        fresh one; after that its result has to do, since waiting for two would break the caller's deadline.
        """
        oldest = time.monotonic() - max_age_seconds
        task = self._task
        if task and not task.done() and self._began < oldest:
            await asyncio.wait([task], timeout=patience_seconds)
        task = self._task
        if not task or (task.done() and (self._began < oldest or task.cancelled() or task.exception())):
            self._began = time.monotonic()
            task = self._task = asyncio.create_task(self._timed())
            # If every caller leaves, nobody else would collect its failure.
            task.add_done_callback(lambda done: done.cancelled() or done.exception())
        return await asyncio.shield(task)

    def forget(self) -> None:
        self._began = float("-inf")

    async def _timed(self) -> Value:
        began = time.monotonic()
        try:
            return await self._read()
        finally:
            self.last_cost_seconds = time.monotonic() - began
