"""Remote control over RabbitMQ."""

import asyncio
import secrets
from contextlib import suppress
from typing import Any

import orjson
from aio_pika import Message
from aio_pika.abc import AbstractChannel, AbstractExchange, AbstractIncomingMessage
from aiormq.exceptions import ChannelNotFoundEntity

from queuescope.shared.brokers.base import CALL_SECONDS
from queuescope.shared.brokers.ports.control import REPLY_SECONDS, Command, Control, Replies, StoredRevokes
from queuescope.shared.brokers.rabbitmq.link import RabbitLink
from queuescope.shared.brokers.rabbitmq.mingle import answer_hellos
from queuescope.shared.brokers.rabbitmq.names import wire_name
from queuescope.shared.protocol.messages import UNREADABLE, decode_body


class RabbitControl(Control):
    def __init__(self, link: RabbitLink, namespace: str) -> None:
        self._link = link
        self._mailbox_name = wire_name(f"{namespace}.pidbox")

    async def answer_starting_workers(self, revokes: StoredRevokes) -> None:
        await answer_hellos(self._link, self._mailbox_name, revokes)

    async def tell(self, command: Command) -> None:
        if not command.addresses_nobody:
            async with self._link.channel() as channel:
                if mailbox := await self._mailbox(channel):
                    await mailbox.publish(_json_message(command.payload()), "", mandatory=False)

    async def ask(self, command: Command, timeout_seconds: float = REPLY_SECONDS) -> Replies:
        replies, complete = Replies(), asyncio.Event()

        async def on_reply(message: AbstractIncomingMessage) -> None:
            try:
                replies.add(
                    decode_body(message.body, message.content_type, message.headers.get("compression"))
                )
            except UNREADABLE:
                replies.unreadable += 1
            if replies.complete_for(command):
                complete.set()

        if command.addresses_nobody:
            return replies
        async with self._link.channel(CALL_SECONDS + timeout_seconds) as channel:
            if mailbox := await self._mailbox(channel):
                name = f"queuescopereply{secrets.token_hex(8)}"
                inbox = await channel.declare_queue(name, exclusive=True, auto_delete=True)
                await inbox.consume(on_reply, no_ack=True)
                payload = command.payload() | {
                    "ticket": name,
                    "reply_to": {"exchange": "", "routing_key": name},
                }
                # Without an expiry, a busy worker would later answer five minutes of old questions.
                await mailbox.publish(_json_message(payload, timeout_seconds + 5), "", mandatory=False)
                with suppress(TimeoutError):
                    await asyncio.wait_for(complete.wait(), timeout_seconds)
        return replies

    async def _mailbox(self, channel: AbstractChannel) -> AbstractExchange | None:
        try:
            return await channel.get_exchange(self._mailbox_name)
        except ChannelNotFoundEntity:
            return None  # no worker has connected since the broker started


def _json_message(payload: dict[str, Any], expiry_seconds: float | None = None) -> Message:
    return Message(
        orjson.dumps(payload),
        content_type="application/json",
        content_encoding="utf-8",
        headers={"clock": 1, "expires": 0},
        expiration=expiry_seconds,
    )
