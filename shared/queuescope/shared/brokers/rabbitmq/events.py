"""The events capability on RabbitMQ."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext, suppress

from aio_pika import ExchangeType
from aio_pika.abc import AbstractIncomingMessage

from queuescope.shared.brokers.ports.events import Batch, EventSource, Intake, Keep, Lane, lane_exchange
from queuescope.shared.brokers.rabbitmq.event_queues import EventQueues, lane_queue
from queuescope.shared.brokers.rabbitmq.event_source import RabbitSource
from queuescope.shared.brokers.rabbitmq.inbox import listen_a_while, open_inbox
from queuescope.shared.brokers.rabbitmq.link import RabbitLink
from queuescope.shared.brokers.rabbitmq.names import wire_name
from queuescope.shared.brokers.rabbitmq.plugin_lanes import hear_lane
from queuescope.shared.protocol.events import ONLINE_ROUTING_KEY, announced_worker
from queuescope.shared.protocol.messages import UNREADABLE, decode_body

# Deleting a full queue takes RabbitMQ a while.
_REMOVE_SECONDS = 30


class RabbitEvents:
    def __init__(self, link: RabbitLink, exchange: str) -> None:
        self._link = link
        self._exchange = exchange

    def open_source(self, intake: Intake[Batch]) -> AbstractAsyncContextManager[EventSource]:
        return nullcontext(RabbitSource(intake, self._link.address, self._exchange))

    async def hear_arrivals(self, announce: Callable[[str], None]) -> None:
        async def on_event(message: AbstractIncomingMessage) -> None:
            with suppress(*UNREADABLE):
                if name := announced_worker(decode_body(message.body, message.content_type)):
                    announce(name)

        async with self._link.channel(None) as channel:
            # As Celery declares it, in case no worker has yet.
            exchange = await channel.declare_exchange(
                wire_name(self._exchange), ExchangeType.TOPIC, durable=True
            )
            inbox = await open_inbox(channel, on_event)
            await inbox.bind(exchange, ONLINE_ROUTING_KEY)
            while True:
                await listen_a_while(inbox)

    async def hear_plugin(self, buffer: str, lane: Lane, keep: Keep) -> None:
        await hear_lane(self._link.address, lane_exchange(self._exchange, lane), buffer, lane, keep)

    async def ignore_plugin(self, buffer: str, lane: Lane) -> None:
        async with self._link.channel(_REMOVE_SECONDS) as channel:
            await channel.queue_delete(lane_queue(buffer, lane))

    async def has_buffer(self, name: str) -> bool:
        async with self._link.attempt() as connection:
            return await EventQueues(name, self._exchange).exist(connection)

    async def remove_buffer(self, name: str) -> None:
        async with self._link.channel(_REMOVE_SECONDS) as channel:
            await EventQueues(name, self._exchange).delete(await channel.get_underlay_channel())
