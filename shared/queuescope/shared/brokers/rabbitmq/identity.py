"""The identity capability on RabbitMQ. It publishes nothing, so an alarm does not block it.

The mark is an exchange without bindings, which every node of a cluster knows. The presence is an exclusive
queue, which goes with its connection.
"""

from aio_pika.abc import AbstractConnection
from aiormq.exceptions import ChannelLockedResource, ChannelNotFoundEntity

from queuescope.shared.brokers.ports.identity import (
    MARK_PREFIX,
    BrokerIdentity,
    BufferState,
    Place,
    server_addresses,
)
from queuescope.shared.brokers.rabbitmq.link import RabbitLink


class RabbitIdentity(BrokerIdentity):
    def __init__(self, link: RabbitLink) -> None:
        """The link must be its own, since leaving closes it."""
        self._link = link
        self._present_on: AbstractConnection | None = None
        first = link.address.endpoints[0]
        servers = server_addresses(link.address.endpoints, 5671 if first.ssl else 5672)
        super().__init__(Place(space=f"RabbitMQ virtual host {first.virtual_host or '/'!r}", servers=servers))

    async def is_marked(self, installation: str) -> bool:
        async with self._link.channel() as channel:
            try:
                await channel.declare_exchange(MARK_PREFIX + installation, passive=True)
            except ChannelNotFoundEntity:
                return False
        return True

    async def is_present(self, installation: str) -> bool:
        if await self.stay(installation):
            return False
        # Asking passively would write an error to the broker's log at every ordinary start.
        if not await self._take_presence(installation):
            return True
        await self.leave(installation)
        return False

    async def arrive(self, installation: str) -> None:
        async with self._link.channel() as channel:
            await channel.declare_exchange(MARK_PREFIX + installation, "fanout", durable=True, internal=True)
        await self._take_presence(installation)

    async def stay(self, installation: str) -> bool:
        async with self._link.attempt() as connection:
            return connection is self._present_on

    async def leave(self, installation: str) -> None:
        self._present_on = None
        await self._link.close()

    async def unmark(self, installation: str) -> None:
        async with self._link.channel() as channel:
            await channel.exchange_delete(MARK_PREFIX + installation)

    async def first_buffer(self, name: str) -> BufferState:
        async with self._link.channel() as channel:
            try:
                queue = await channel.declare_queue(name, passive=True)
            except ChannelNotFoundEntity:
                return "missing"
        return "read" if queue.declaration_result.consumer_count else "idle"

    async def _take_presence(self, installation: str) -> bool:
        async with self._link.attempt() as connection:
            channel = await connection.channel(publisher_confirms=False)
            try:
                await channel.declare_queue(
                    f"{MARK_PREFIX}{installation}.running",
                    exclusive=True,
                    arguments={"x-queue-type": "classic"},
                )
            except ChannelLockedResource:
                return False
            await channel.close()
            self._present_on = connection
        return True
