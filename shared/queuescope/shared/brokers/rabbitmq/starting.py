"""Hears workers with the plugin as they start."""

import asyncio
import secrets
from collections.abc import Callable

from aio_pika import ExchangeType
from aio_pika.abc import AbstractIncomingMessage

from queuescope.shared.brokers.rabbitmq.link import RabbitLink

_CHECK_SECONDS = 5


async def hear_starting(link: RabbitLink, exchange: str, hear: Callable[[bytes], None]) -> None:
    async def on_message(message: AbstractIncomingMessage) -> None:
        hear(message.body)

    async with link.channel(None) as channel:
        await channel.declare_exchange(exchange, ExchangeType.FANOUT, durable=True)
        name = f"queuescopereply{secrets.token_hex(8)}"
        inbox = await channel.declare_queue(name, exclusive=True, auto_delete=True)
        await inbox.bind(exchange)
        await inbox.consume(on_message, no_ack=True)
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            await channel.get_queue(name)  # raises once the channel is closed
