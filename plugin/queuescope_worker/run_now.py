"""Starts a delayed task at once, by moving its one timer to now."""

from __future__ import annotations

import heapq
import time
from typing import Any

from queuescope_worker.features import Unavailable
from queuescope_worker.holdings import timers_of
from queuescope_worker.pools import pool_kind


class RunNow:
    def __init__(self, consumer: Any) -> None:
        self._consumer = consumer
        self._is_green = pool_kind(consumer.pool) == "gevent"
        if not (self._is_green or consumer.hub):
            raise Unavailable("The plugin does not know this worker's timer.")

    def start(self, task_id: str, dry_run: bool = False, **_: Any) -> dict[str, Any]:
        found = [each for each in timers_of(self._consumer) if each[0].id == task_id]
        found = [each for each in found if not hasattr(each[0], "queuescope_hurried")]
        # Of several copies, the others would run it again at its ETA.
        if dry_run or len(found) != 1:
            return {"started": False, "copies": len(found)}
        [(request, place)] = found
        timer = self._consumer.timer
        if self._is_green:
            place.kill(block=False)
        else:
            # A cancelled entry would still be listed by `inspect scheduled`.
            timer._queue[:] = [each for each in timer._queue if each is not place]
            heapq.heapify(timer._queue)
        request.queuescope_hurried = True
        # Celery 5.7 cancels this when the connection is lost.
        request._eta_timer_entry = timer.enter_at(place.entry, time.monotonic(), place.priority)
        is_limited = place.entry.fun == self._consumer._limit_post_eta
        return {"started": True, "copies": 1, "rate_limited": is_limited}
