"""Takes messages from a RabbitMQ queue, and never more than were asked for.

One that is handed back unacknowledged counts against a quorum queue's delivery limit.
"""

import asyncio

from pamqp.commands import Basic, Queue

from queuescope.shared.brokers.base import CHUNK_BYTES
from queuescope.shared.brokers.rabbitmq.names import wire_name
from queuescope.shared.brokers.rabbitmq.wire import Delivery, Wire, WireRefusal

BATCH_MESSAGES = 1_000
# RabbitMQ cannot bound a request in bytes, so a batch is asked for in slices, sized by what came before.
_FIRST_SLICE, _LARGEST_SLICE = 10, 250
_QUIET_SECONDS = 0.5
_MOST_QUIET_SPELLS = 60


async def count_ready(wire: Wire, queue: str) -> int:
    return int((await wire.call(Queue.Declare(queue=wire_name(queue), passive=True))).message_count)


class Taker:
    """Consuming costs the broker far less than a get for each message, but not every queue allows it."""

    def __init__(self, wire: Wire, queue: str, *, may_consume: bool) -> None:
        self._wire = wire
        self._queue = queue
        self._may_consume = may_consume
        self._slice = _FIRST_SLICE

    async def take(self, most: int) -> list[Delivery]:
        """One batch, to be acknowledged. Empty when the queue is."""
        wire, most = self._wire, min(most, BATCH_MESSAGES)
        taken = size_bytes = 0
        while taken < most and size_bytes < CHUNK_BYTES:
            count = min(self._slice, most - taken)
            await (self._consume(count) if self._may_consume else self._get(count))
            sizes = [len(each.message[0]) + len(each.message[1]) for each in wire.deliveries[taken:]]
            if not sizes:
                break
            taken, size_bytes = len(wire.deliveries), size_bytes + sum(sizes)
            self._slice = min(1 + CHUNK_BYTES // max(sizes), _LARGEST_SLICE)
        batch, wire.deliveries = wire.deliveries, []
        return batch

    async def _get(self, count: int) -> None:
        wire = self._wire
        answers = len(wire.deliveries) + wire.empty_gets + count
        wire.send(Basic.Get(queue=wire_name(self._queue)), count)
        while len(wire.deliveries) + wire.empty_gets < answers:
            await wire.wait()

    async def _consume(self, count: int) -> None:
        wire, before = self._wire, len(self._wire.deliveries)
        if count := min(count, await count_ready(wire, self._queue)):
            await wire.call(Basic.Qos(prefetch_count=count))
            consumer = await wire.call(Basic.Consume(queue=wire_name(self._queue)))
            await self._wait_for(before + count)
            await wire.call(Basic.Cancel(consumer.consumer_tag))
        if len(wire.deliveries) == before:
            # A quorum queue that is slow to answer is reported as empty.
            await self._get(1)

    async def _wait_for(self, deliveries: int) -> None:
        """Or until workers have taken the rest."""
        for _ in range(_MOST_QUIET_SPELLS):
            try:
                async with asyncio.timeout(_QUIET_SECONDS):
                    while len(self._wire.deliveries) < deliveries:
                        await self._wire.wait()
                return
            except TimeoutError:
                if not await count_ready(self._wire, self._queue):
                    return
        raise WireRefusal(None, "the queue delivers nothing")
