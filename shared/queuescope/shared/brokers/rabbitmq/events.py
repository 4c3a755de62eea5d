"""The events capability on RabbitMQ."""

from contextlib import AbstractAsyncContextManager, nullcontext

from queuescope.shared.brokers.ports.events import Batch, EventSource, Intake
from queuescope.shared.brokers.rabbitmq.event_queues import EventQueues
from queuescope.shared.brokers.rabbitmq.event_source import RabbitSource
from queuescope.shared.brokers.rabbitmq.link import RabbitLink

# Deleting a full queue takes RabbitMQ a while.
_REMOVE_SECONDS = 30


class RabbitEvents:
    def __init__(self, link: RabbitLink, exchange: str) -> None:
        self._link = link
        self._exchange = exchange

    def open_source(self, intake: Intake[Batch]) -> AbstractAsyncContextManager[EventSource]:
        return nullcontext(RabbitSource(intake, self._link.address, self._exchange))

    async def has_buffer(self, name: str) -> bool:
        async with self._link.attempt() as connection:
            return await EventQueues(name, self._exchange).exist(connection)

    async def remove_buffer(self, name: str) -> None:
        async with self._link.channel(_REMOVE_SECONDS) as channel:
            await EventQueues(name, self._exchange).delete(await channel.get_underlay_channel())
