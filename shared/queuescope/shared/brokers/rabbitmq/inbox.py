"""A queue that only this connection reads, and that goes when its channel closes."""

import asyncio
from collections.abc import Awaitable, Callable

from aio_pika.abc import AbstractChannel, AbstractIncomingMessage, AbstractQueue

from queuescope.shared.protocol.routing import new_inbox_name

_CHECK_SECONDS = 5


async def open_inbox(
    channel: AbstractChannel, on_message: Callable[[AbstractIncomingMessage], Awaitable[None]]
) -> AbstractQueue:
    inbox = await channel.declare_queue(new_inbox_name(), exclusive=True, auto_delete=True)
    await inbox.consume(on_message, no_ack=True)
    return inbox


async def listen_a_while(inbox: AbstractQueue) -> None:
    """Raises if the channel has closed meanwhile, of which a consumer is not told."""
    await asyncio.sleep(_CHECK_SECONDS)
    await inbox.channel.get_queue(inbox.name)
