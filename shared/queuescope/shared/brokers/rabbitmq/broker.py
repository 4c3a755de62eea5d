"""The RabbitMQ adapter."""

import asyncio
from collections.abc import Collection, Iterator
from typing import Any

from aio_pika.abc import AbstractConnection
from aiormq.exceptions import ChannelAccessRefused, ChannelLockedResource, ChannelNotFoundEntity

from queuescope.shared.base.errors import BrokerUnavailable
from queuescope.shared.base.settings import Settings
from queuescope.shared.brokers.address import BrokerAddress
from queuescope.shared.brokers.base import Broker, Depth
from queuescope.shared.brokers.rabbitmq.browse import RabbitBrowse
from queuescope.shared.brokers.rabbitmq.census import RabbitCounting
from queuescope.shared.brokers.rabbitmq.control import RabbitControl
from queuescope.shared.brokers.rabbitmq.edit import RabbitEdit
from queuescope.shared.brokers.rabbitmq.events import RabbitEvents
from queuescope.shared.brokers.rabbitmq.foresight import Foresight
from queuescope.shared.brokers.rabbitmq.identity import RabbitIdentity
from queuescope.shared.brokers.rabbitmq.link import RabbitLink
from queuescope.shared.brokers.rabbitmq.management import Management
from queuescope.shared.brokers.rabbitmq.names import wire_name
from queuescope.shared.brokers.rabbitmq.purge import RabbitPurge
from queuescope.shared.protocol.routing import is_task_queue
from queuescope.shared.protocol.traits import Traits

_PARALLEL_CHANNELS = 4
_LONGEST_NAME_BYTES = 255
UNDECLARED = Depth(0, exists=False, reason="Nobody has declared this queue on RabbitMQ.")


class RabbitBroker(Broker):
    traits = Traits(delivery="pushed")

    def __init__(self, address: BrokerAddress, settings: Settings) -> None:
        super().__init__(address, settings)
        # During an alarm a connection hangs once it publishes, so reading keeps to its own.
        self.link = RabbitLink(address, "reads")
        self.publishing_link = RabbitLink(address, "control", publishes=True)
        self.presence_link = RabbitLink(address, "presence")
        self.identity = RabbitIdentity(self.presence_link)
        self.control = RabbitControl(self.publishing_link, settings.control_exchange)
        self.events = RabbitEvents(self.link, settings.event_exchange)
        url = settings.rabbitmq_management_url
        self.management = Management(url, address.endpoints[0]) if url else None
        self.browse = RabbitBrowse(self, self.link, self.management)
        foresight = Foresight(self.publishing_link, self.management)
        self.counting = RabbitCounting(self, self.link, foresight)
        self.edit = RabbitEdit(self, self.link, foresight)
        self.purge = RabbitPurge(self, self.link, foresight)

    async def close(self) -> None:
        await asyncio.gather(self.link.close(), self.publishing_link.close(), self.presence_link.close())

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
            declared = await channel.queue_declare(wire_name(name), passive=True)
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
