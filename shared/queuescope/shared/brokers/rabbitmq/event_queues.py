"""The queues in which an installation's events wait on RabbitMQ, and those that prove none was lost."""

import secrets
from contextlib import suppress
from typing import Any

from aio_pika.abc import AbstractConnection
from aiormq.abc import AbstractChannel
from aiormq.exceptions import ChannelNotFoundEntity, ChannelPreconditionFailed
from pamqp.commands import Basic, Queue

from queuescope.shared.brokers.ports.events import LANE_BYTES, Lane
from queuescope.shared.brokers.rabbitmq.channels import open_channel
from queuescope.shared.brokers.rabbitmq.link import RabbitLink
from queuescope.shared.brokers.rabbitmq.names import wire_name

OVERFLOW = "The event queue on RabbitMQ was full, and dropped its oldest events."
_RESTART = "RabbitMQ restarted, and events do not outlast a restart."
_GONE = "The event queue was gone from RabbitMQ."
_CLASSIC: dict[str, Any] = {"x-queue-type": "classic", "x-expires": 6 * 3600 * 1000}
_ONE_MESSAGE: dict[str, Any] = {"x-max-length": 1, "x-overflow": "drop-head"}


def lane_queue(buffer: str, lane: Lane) -> str:
    return f"{buffer}.{lane}"


def capped(cap_bytes: int) -> dict[str, Any]:
    # Before RabbitMQ 3.12 a queue that is not lazy keeps its messages in memory.
    return _CLASSIC | {"x-queue-mode": "lazy", "x-max-length-bytes": cap_bytes, "x-overflow": "drop-head"}


async def find_queue(connection: AbstractConnection, name: str) -> Queue.DeclareOk | None:
    channel = await open_channel(connection)
    try:
        found = await channel.queue_declare(name, passive=True)
    except ChannelNotFoundEntity:
        return None
    await channel.close()
    return found


class EventQueues:
    def __init__(self, name: str, event_exchange: str) -> None:
        self.main = f"{name}.waiting"
        # Takes the events while the main queue is made anew with another cap.
        self.spare = f"{name}.spare"
        # Version 0.1.0 kept events here. A quorum queue's cap bounds neither its memory nor its log.
        self.quorum = name
        # Holds a message once the main queue has dropped one.
        self._dropped = f"{name}.dropped"
        # Holds one transient message, which a restart of the broker takes along with the events.
        self._witness = f"{name}.witness"
        # Each connection has a marker of its own too, so that no replica can clear a drop that another missed.
        self._own_marker = ""
        self._lanes = [lane_queue(name, lane) for lane in LANE_BYTES]
        self._signs = f"{name}.signs"
        self._events = wire_name(event_exchange)
        # Those that get no more events, and are deleted once they are drained.
        self.retired: list[str] = []
        self.is_first_use = False

    async def exist(self, connection: AbstractConnection) -> bool:
        for name in self._lasting():
            if await find_queue(connection, name):
                return True
        return False

    async def delete(self, channel: AbstractChannel) -> None:
        for name in self._lasting():
            await channel.queue_delete(name)
        await channel.exchange_delete(self._signs)

    def _lasting(self) -> tuple[str, ...]:
        return self.main, self.quorum, self.spare, self._dropped, self._witness, *self._lanes

    async def set_up(
        self, connection: AbstractConnection, channel: AbstractChannel, cap_bytes: int
    ) -> str | None:
        """Returns why events may have been lost before this connection, if they may."""
        await channel.exchange_declare(self._signs, exchange_type="direct", durable=True, auto_delete=True)
        self._own_marker = f"{self._dropped}.{secrets.token_hex(4)}"
        await channel.queue_declare(
            self._own_marker, exclusive=True, arguments={"x-queue-type": "classic"} | _ONE_MESSAGE
        )
        await channel.queue_bind(self._own_marker, self._signs, "dropped")
        counts = {}
        for name, key in ((self._dropped, "dropped"), (self._witness, "witness")):
            declared = await channel.queue_declare(name, durable=True, arguments=_CLASSIC | _ONE_MESSAGE)
            await channel.queue_bind(name, self._signs, key)
            counts[name] = declared.message_count

        self.retired = [name for name in (self.quorum, self.spare) if await find_queue(connection, name)]
        self.is_first_use = not await find_queue(connection, self.main)
        await channel.exchange_declare(self._events, exchange_type="topic", durable=True)
        if self.is_first_use:
            await self._declare_capped(channel, self.main, cap_bytes)
        await self._divert(channel, self.main, *self.retired)
        if counts[self._dropped]:
            return OVERFLOW
        if self.is_first_use and not self.retired:
            return _GONE
        # The quorum queue did keep its events through a restart.
        return (
            None if counts[self._witness] or (self.is_first_use and self.quorum in self.retired) else _RESTART
        )

    async def has_dropped(self, channel: AbstractChannel) -> bool:
        """Since the last call on this connection."""
        return bool((await channel.queue_purge(self._own_marker)).message_count)

    async def read_signs(self, channel: AbstractChannel) -> tuple[bool, bool]:
        """Whether a drop is marked, and whether the witness is there. Asking keeps both from expiring."""
        dropped = await channel.queue_declare(self._dropped, passive=True)
        witness = await channel.queue_declare(self._witness, passive=True)
        return bool(dropped.message_count), bool(witness.message_count)

    async def clear_drop(self, channel: AbstractChannel) -> None:
        await channel.queue_purge(self._dropped)

    async def place_witness(self, link: RabbitLink) -> None:
        """Waits for as long as an alarm lasts."""
        async with link.channel(None) as channel:
            await (await channel.get_underlay_channel()).basic_publish(
                b"", exchange=self._signs, routing_key="witness", properties=Basic.Properties(delivery_mode=1)
            )

    async def has_cap(self, connection: AbstractConnection, cap_bytes: int) -> bool:
        channel = await open_channel(connection)
        with suppress(ChannelPreconditionFailed):
            await self._declare_capped(channel, self.main, cap_bytes)
            await channel.close()
            return True
        return False

    async def divert_to_spare(self, channel: AbstractChannel, cap_bytes: int) -> None:
        await self._declare_capped(channel, self.spare, cap_bytes)
        await self._divert(channel, self.spare, self.main)

    async def replace_main(self, channel: AbstractChannel, cap_bytes: int) -> None:
        # A replica that connected meanwhile has turned the events back.
        await self._divert(channel, self.spare)
        await channel.queue_delete(self.main)
        await self._declare_capped(channel, self.main, cap_bytes)

    async def _divert(self, channel: AbstractChannel, target: str, *away_from: str) -> None:
        """For a moment both get the events. Storing one twice changes nothing."""
        await channel.queue_bind(target, self._events, "#")
        for name in away_from:
            await channel.queue_unbind(name, self._events, "#")

    async def _declare_capped(self, channel: AbstractChannel, name: str, cap_bytes: int) -> None:
        arguments: dict[str, Any] = capped(cap_bytes) | {
            "x-dead-letter-exchange": self._signs,
            "x-dead-letter-routing-key": "dropped",
        }
        await channel.queue_declare(name, durable=True, arguments=arguments)
