"""Remote control over RabbitMQ."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from aio_pika import ExchangeType, Message
from aio_pika.abc import AbstractChannel, AbstractExchange, AbstractIncomingMessage
from aiormq.exceptions import ChannelAccessRefused, ChannelNotFoundEntity, DeliveryError

from queuescope.shared.brokers.base import CALL_SECONDS
from queuescope.shared.brokers.ports.control import (
    INSIST_SECONDS,
    REPLY_SECONDS,
    Command,
    Control,
    Encoded,
    Replies,
    StoredRevokes,
    starting_exchange,
)
from queuescope.shared.brokers.rabbitmq.inbox import listen_a_while, open_inbox
from queuescope.shared.brokers.rabbitmq.link import RabbitLink
from queuescope.shared.brokers.rabbitmq.mingle import answer_hellos
from queuescope.shared.brokers.rabbitmq.names import wire_name
from queuescope.shared.protocol.messages import UNREADABLE, decode_body

_MISSES_BEFORE_DECLARING = 2


class RabbitControl(Control):
    reaches_singly = True

    def __init__(self, link: RabbitLink, namespace: str) -> None:
        self._link = link
        self._misses = 0
        self._namespace = namespace
        self._mailbox_name = wire_name(f"{namespace}.pidbox")

    async def answer_starting_workers(self, revokes: StoredRevokes) -> None:
        await answer_hellos(self._link, self._mailbox_name, revokes)

    async def hear_starting_workers(self, hear: Callable[[bytes], None]) -> None:
        async def on_message(message: AbstractIncomingMessage) -> None:
            hear(message.body)

        exchange = wire_name(starting_exchange(self._namespace))
        async with self._link.channel(None) as channel:
            await channel.declare_exchange(exchange, ExchangeType.FANOUT, durable=True)
            inbox = await open_inbox(channel, on_message)
            await inbox.bind(exchange)
            while True:
                await listen_a_while(inbox)

    async def tell(self, command: Command) -> None:
        if not command.addresses_nobody:
            async with self._link.channel() as channel:
                if mailbox := await self._mailbox(channel):
                    await self._publish(mailbox, channel, command, None)

    async def ask_each(
        self, commands: Sequence[Command], timeout_seconds: float = REPLY_SECONDS
    ) -> list[Replies]:
        return await self._ask(commands, timeout_seconds, insists=False)

    async def insist(self, command: Command, timeout_seconds: float) -> Replies:
        return (await self._ask([command], timeout_seconds, insists=True))[0]

    async def _ask(
        self, commands: Sequence[Command], timeout_seconds: float, *, insists: bool
    ) -> list[Replies]:
        answers, complete = [Replies() for _ in commands], asyncio.Event()

        async def on_reply(message: AbstractIncomingMessage) -> None:
            with suppress(*UNREADABLE):
                replies = answers[int(str(message.headers["ticket"]))]
                try:
                    body = decode_body(message.body, message.content_type, message.headers.get("compression"))
                    replies.add(body, len(message.body))
                except UNREADABLE:
                    replies.unreadable += 1
            if insists or all(map(Replies.complete_for, answers, commands)):
                complete.set()

        if all(command.addresses_nobody for command in commands):
            return answers
        async with self._link.channel(CALL_SECONDS + timeout_seconds) as channel:
            if mailbox := await self._mailbox(channel):
                inbox = await open_inbox(channel, on_reply)
                reply_to = {"exchange": "", "routing_key": inbox.name}
                ends = time.monotonic() + timeout_seconds
                while True:
                    for ticket, command in enumerate(commands):
                        # Without an expiry, a busy worker would later answer five minutes of old questions.
                        expiry = None if command.lasting else timeout_seconds + 5
                        await self._publish(
                            mailbox, channel, command, expiry, ticket=str(ticket), reply_to=reply_to
                        )
                    with suppress(TimeoutError):
                        await asyncio.wait_for(
                            complete.wait(), INSIST_SECONDS if insists else timeout_seconds
                        )
                    if complete.is_set() or not insists or time.monotonic() > ends:
                        break
        return answers

    async def _publish(
        self,
        mailbox: AbstractExchange,
        channel: AbstractChannel,
        command: Command,
        expiry_seconds: float | None,
        **reply_fields: Any,
    ) -> None:
        all_accept = command.serializer is None and self.dialect.shared is not None
        for spoken in self.in_dialect(command):
            if all_accept or spoken.destination is None:
                sends = [(mailbox, "", spoken)]
            else:
                # Straight to each worker's own queue, so that no other has to decode it.
                sends = [
                    (
                        channel.default_exchange,
                        f"{name}.{self._namespace}.pidbox",
                        replace(spoken, destination=[name]),
                    )
                    for name in spoken.destination
                ]
            await asyncio.gather(
                *(
                    _send(exchange, _message(each.encode(**reply_fields), expiry_seconds), key)
                    for exchange, key, each in sends
                )
            )

    async def _mailbox(self, channel: AbstractChannel) -> AbstractExchange | None:
        """None until a worker has connected since the broker started."""
        try:
            # The broker logs an error for each miss, so after two the exchange is declared as kombu will.
            if self._misses == _MISSES_BEFORE_DECLARING:
                mailbox = await channel.declare_exchange(self._mailbox_name, ExchangeType.FANOUT)
            else:
                mailbox = await channel.get_exchange(self._mailbox_name)
        except (ChannelNotFoundEntity, ChannelAccessRefused) as error:
            if isinstance(error, ChannelAccessRefused) and self._misses != _MISSES_BEFORE_DECLARING:
                raise
            self._misses += 1
            return None
        self._misses = 0
        return mailbox


async def _send(exchange: AbstractExchange, message: Message, key: str) -> None:
    # RabbitMQ refuses the whole message if one mailbox goes at that moment, though the others have it.
    with suppress(DeliveryError):
        await exchange.publish(message, key, mandatory=False)


def _message(encoded: Encoded, expiry_seconds: float | None) -> Message:
    return Message(
        encoded.body,
        content_type=encoded.content_type,
        content_encoding=encoded.content_encoding,
        headers={"clock": 1, "expires": 0},
        expiration=expiry_seconds,
    )
