"""Stops a worker that starts during a pause, within milliseconds of its first being able to listen.

It begins to consume at that same moment, so neither the stored events nor a poll would be soon enough.
"""

import asyncio
import time

from queuescope.shared.base.database import Database
from queuescope.shared.base.service import in_background
from queuescope.shared.brokers.base import Broker
from queuescope.shared.brokers.ports.capability import require
from queuescope.shared.brokers.ports.control import Command
from queuescope.shared.protocol.routing import Routes
from queuescope.shared.queues.pauses import Pauses, consumers_of
from queuescope.shared.workers.dialects import why_unasked
from queuescope.shared.workers.replies import read_report

# A worker may announce itself before it looks for its peers, which takes it a second or two.
_INSIST_SECONDS = 4
# Listening starts anew this often, since a connection can die in silence.
_LISTEN_SECONDS = 60
_CHECK_SECONDS = 1


class ArrivalStopper:
    def __init__(self, database: Database, broker: Broker) -> None:
        self._control, self._events = require(broker.control), require(broker.events)
        self._pauses = Pauses(database, broker)
        # Those that have yet to answer, each with the time at which it is left to the slower checks.
        self._arrivals: dict[str, float] = {}
        self._has_arrivals = asyncio.Event()

    async def watch(self) -> None:
        """Listens only while a queue is paused."""
        if not await self._pauses.paused():
            return
        ends = time.monotonic() + _LISTEN_SECONDS
        async with in_background(self._events.hear_arrivals(self._note), self._stop_arrivals()) as jobs:
            while (time.monotonic() < ends or self._arrivals) and await self._pauses.paused():
                ended, _ = await asyncio.wait(
                    jobs, timeout=_CHECK_SECONDS, return_when=asyncio.FIRST_COMPLETED
                )
                for job in ended:
                    job.result()

    def _note(self, name: str) -> None:
        if not why_unasked(self._control):
            self._arrivals[name] = time.monotonic() + _INSIST_SECONDS
            self._has_arrivals.set()

    async def _stop_arrivals(self) -> None:
        while True:
            self._has_arrivals.clear()
            if not self._arrivals:
                await self._has_arrivals.wait()
            paused = await self._pauses.paused()
            # The keys are live, so a worker that arrives meanwhile is asked too.
            question = Command("active_queues", {}, self._arrivals.keys())
            replies = await self._control.insist(question, max(self._arrivals.values()) - time.monotonic())
            reports = {
                name: read_report(None, queues, None, Routes(()))
                for name, queues in replies.by_worker.items()
            }
            for queue in paused:
                if consumers := consumers_of(queue, reports):
                    await self._pauses.stop(queue, consumers, waits=False)
            for name, ends in list(self._arrivals.items()):
                if name in reports or ends <= time.monotonic() or replies.unreadable:
                    del self._arrivals[name]
