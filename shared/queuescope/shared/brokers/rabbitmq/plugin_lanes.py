"""Hears the worker plugin on RabbitMQ. Each lane has a capped queue, which all replicas consume."""

import asyncio

from aio_pika import ExchangeType
from aio_pika.abc import AbstractIncomingMessage

from queuescope.shared.brokers.address import BrokerAddress
from queuescope.shared.brokers.ports.events import BATCH_SECONDS, LANE_BYTES, Keep, Lane
from queuescope.shared.brokers.rabbitmq.event_queues import capped, lane_queue
from queuescope.shared.brokers.rabbitmq.link import RabbitLink
from queuescope.shared.brokers.rabbitmq.names import wire_name

# A message is a worker's batch, of up to 1.4 MB.
_PREFETCH = 50
_CHECK_SECONDS = 5


async def hear_lane(address: BrokerAddress, exchange: str, buffer: str, lane: Lane, keep: Keep) -> None:
    # On a connection of its own, so that large messages hold up no event.
    link = RabbitLink(address, f"plugin {lane}")
    arrived: asyncio.Queue[AbstractIncomingMessage] = asyncio.Queue()
    try:
        async with link.channel(None) as channel:
            await channel.set_qos(_PREFETCH)
            await channel.declare_exchange(wire_name(exchange), ExchangeType.FANOUT, durable=True)
            name = lane_queue(buffer, lane)
            queue = await channel.declare_queue(name, durable=True, arguments=capped(LANE_BYTES[lane]))
            await queue.bind(wire_name(exchange))
            await queue.consume(arrived.put)
            while True:
                try:
                    messages = [await asyncio.wait_for(arrived.get(), _CHECK_SECONDS)]
                except TimeoutError:
                    await channel.get_queue(name)  # raises once the channel is closed, or the queue is gone
                    continue
                await asyncio.sleep(BATCH_SECONDS / 10)
                messages += [arrived.get_nowait() for _ in range(arrived.qsize())]
                await keep([message.body for message in messages])
                for message in messages:
                    await message.ack()
    finally:
        await link.close()
