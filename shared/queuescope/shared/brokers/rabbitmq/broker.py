"""The RabbitMQ adapter."""

import asyncio
import secrets
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

import orjson
from aio_pika import Message
from aio_pika.abc import AbstractChannel, AbstractConnection, AbstractExchange, AbstractIncomingMessage
from aiormq.exceptions import ChannelAccessRefused, ChannelLockedResource, ChannelNotFoundEntity

from queuescope.shared.base.errors import BrokerUnavailable
from queuescope.shared.base.settings import Settings
from queuescope.shared.brokers.address import BrokerAddress
from queuescope.shared.brokers.base import CALL_SECONDS, REPLY_SECONDS, Broker, Command, Depth, Replies
from queuescope.shared.brokers.rabbitmq.link import RabbitLink
from queuescope.shared.brokers.rabbitmq.management import Management
from queuescope.shared.protocol.messages import UNREADABLE, decode_body
from queuescope.shared.protocol.routing import is_task_queue

_PARALLEL_CHANNELS = 4
_LONGEST_NAME_BYTES = 255
UNDECLARED = Depth(0, exists=False, reason="Nobody has declared this queue on RabbitMQ.")


class RabbitBroker(Broker):
    def __init__(self, address: BrokerAddress, settings: Settings) -> None:
        super().__init__(address, settings)
        # During an alarm a connection hangs once it publishes, so reading keeps to its own.
        self.link = RabbitLink(address, "reads")
        self.publishing_link = RabbitLink(address, "control", publishes=True)
        url = settings.rabbitmq_management_url
        self.management = Management(url, address.endpoints[0]) if url else None

    async def close(self) -> None:
        await asyncio.gather(self.link.close(), self.publishing_link.close())

    async def depths(self, queues: Collection[str]) -> dict[str, Depth]:
        depths: dict[str, Depth] = {}
        remaining = iter(queues)
        async with self.link.attempt() as connection:
            readers = min(_PARALLEL_CHANNELS, 1 + len(queues) // 10)
            await asyncio.gather(*(_declare_passively(connection, remaining, depths) for _ in range(readers)))
        return depths

    async def discover(self, known: Collection[str], *, thorough: bool) -> set[str]:
        if not (thorough and self.management):
            return set()
        queues = await self.management.queues()
        return {
            queue["name"] for queue in queues if is_task_queue(queue["name"]) and not queue.get("exclusive")
        }

    async def tell(self, command: Command) -> None:
        if not command.addresses_nobody:
            async with self.publishing_link.channel() as channel:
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
        async with self.publishing_link.channel(CALL_SECONDS + timeout_seconds) as channel:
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
            return await channel.get_exchange(f"{self.settings.control_exchange}.pidbox")
        except ChannelNotFoundEntity:
            return None  # no worker has connected since the broker started

    async def ping(self) -> None:
        async with self.link.channel():
            pass

    async def describe(self) -> tuple[dict[str, Any], list[str]]:
        async with self.link.attempt() as connection:
            assert connection.transport
            server = connection.transport.connection.server_properties
        details: dict[str, Any] = {"product": server.get("product"), "version": server.get("version")}
        if not self.management:
            return details | {"management": "not configured"}, []
        try:
            alarms, queues = await asyncio.gather(self.management.alarms(), self.management.queues())
        except BrokerUnavailable as error:
            return details | {"management": "unreachable"}, [str(error)]
        unacked = {q["name"]: q.get("messages_unacknowledged") for q in queues if is_task_queue(q["name"])}
        warnings = [
            f"RabbitMQ has a {resource} alarm and blocks every publisher until it clears."
            for resource, raised in alarms.items()
            if raised
        ]
        return details | {"management": "ok", "alarms": alarms, "unacked": unacked}, warnings


def _json_message(payload: dict[str, Any], expiry_seconds: float | None = None) -> Message:
    return Message(
        orjson.dumps(payload),
        content_type="application/json",
        content_encoding="utf-8",
        headers={"clock": 1, "expires": 0},
        expiration=expiry_seconds,
    )


async def _declare_passively(
    connection: AbstractConnection, names: Iterator[str], depths: dict[str, Depth]
) -> None:
    channel = None
    for name in names:
        if not name or len(name.encode()) > _LONGEST_NAME_BYTES:
            depths[name] = UNDECLARED
            continue
        channel = channel or await (await connection.channel(publisher_confirms=False)).get_underlay_channel()
        try:
            declared = await channel.queue_declare(name, passive=True)
            depths[name] = Depth(declared.message_count, exists=True, consumers=declared.consumer_count)
            continue
        except ChannelNotFoundEntity:
            depths[name] = UNDECLARED
        except ChannelLockedResource:
            depths[name] = Depth(None, exists=True, reason="The queue is exclusive to another connection.")
        except ChannelAccessRefused:
            depths[name] = Depth(None, exists=None, reason="The broker user has no permission on this queue.")
        channel = None  # the broker closed it
    if channel:
        await channel.close()
