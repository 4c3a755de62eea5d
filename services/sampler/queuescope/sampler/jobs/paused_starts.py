"""Tells a starting worker with the plugin which of its queues are paused, before it takes a task."""

import asyncio
from contextlib import suppress

from queuescope.shared.base.database import Database
from queuescope.shared.base.service import in_background
from queuescope.shared.brokers.base import Broker
from queuescope.shared.brokers.ports.capability import require
from queuescope.shared.brokers.ports.control import Command
from queuescope.shared.protocol.messages import UNREADABLE, label, load_json
from queuescope.shared.queues.pauses import Pauses
from queuescope.shared.workers.replies import read_queues

_CHECK_SECONDS = 1


class PausedStarts:
    def __init__(self, database: Database, broker: Broker) -> None:
        self._pauses = Pauses(database, broker)
        self._control = require(broker.control)

    async def answer(self) -> None:
        """Listens only while a queue is paused. A worker that nobody hears starts without waiting."""
        if not await self._pauses.paused():
            return
        questions: asyncio.Queue[bytes] = asyncio.Queue()
        async with in_background(self._control.hear_starting_workers(questions.put_nowait)) as [listening]:
            while not listening.done() and (not questions.empty() or await self._pauses.paused()):
                with suppress(TimeoutError):
                    await self._answer_one(await asyncio.wait_for(questions.get(), _CHECK_SECONDS))
            if listening.done():
                listening.result()

    async def _answer_one(self, raw: bytes) -> None:
        try:
            question = load_json(raw)
            name, queues = label(question["hostname"]), read_queues(question["queues"])
        except UNREADABLE:
            return
        if not queues:
            return
        paused, stopped = await self._pauses.paused(), []
        for queue in (each for each in queues if each.name in paused):
            async with self._pauses.locked(queue.name) as record:
                if await record.is_paused():
                    # Before it is told, so that a resume cannot miss it.
                    await record.note({name: queue})
                    stopped.append(queue.name)
        await self._control.tell(Command("queuescope_paused", {"queues": stopped}, [name]))
