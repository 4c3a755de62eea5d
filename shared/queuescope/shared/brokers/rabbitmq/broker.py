"""The RabbitMQ adapter."""

import asyncio
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any

from aiormq.exceptions import ChannelPreconditionFailed

from queuescope.shared.base.errors import BrokerUnavailable
from queuescope.shared.base.settings import Settings
from queuescope.shared.brokers.address import BrokerAddress
from queuescope.shared.brokers.base import ONLY_NAMED_QUEUES, Broker, Depth, Interest
from queuescope.shared.brokers.ports.control import starting_exchange
from queuescope.shared.brokers.ports.events import LANE_BYTES, lane_exchange
from queuescope.shared.brokers.rabbitmq.browse import RabbitBrowse
from queuescope.shared.brokers.rabbitmq.census import RabbitCounting
from queuescope.shared.brokers.rabbitmq.control import RabbitControl
from queuescope.shared.brokers.rabbitmq.depths import RabbitDepths
from queuescope.shared.brokers.rabbitmq.edit import RabbitEdit
from queuescope.shared.brokers.rabbitmq.events import RabbitEvents
from queuescope.shared.brokers.rabbitmq.foresight import Foresight
from queuescope.shared.brokers.rabbitmq.identity import RabbitIdentity
from queuescope.shared.brokers.rabbitmq.link import RabbitLink
from queuescope.shared.brokers.rabbitmq.management import Management, may_hold_tasks
from queuescope.shared.brokers.rabbitmq.names import wire_name
from queuescope.shared.brokers.rabbitmq.publish import RabbitPublish
from queuescope.shared.brokers.rabbitmq.purge import RabbitPurge
from queuescope.shared.protocol.traits import Traits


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
        self._depths = RabbitDepths(self.link, self.management)
        self.browse = RabbitBrowse(self, self.link, self.management)
        foresight = Foresight(self.publishing_link, self.management)
        self.counting = RabbitCounting(self, self.link, foresight)
        self.edit = RabbitEdit(self, self.link, foresight)
        self.publish = RabbitPublish(address)
        self.purge = RabbitPurge(self, self.link, foresight)

    async def close(self) -> None:
        await asyncio.gather(self.link.close(), self.publishing_link.close(), self.presence_link.close())

    async def depths(self, queues: Collection[str]) -> dict[str, Depth]:
        return await self._depths.read(queues)

    async def watch_depths(self, queues: Mapping[str, Interest], *, patrols: bool) -> dict[str, Depth]:
        return await self._depths.watch(queues, patrols=patrols)

    async def find_queues(self, known: Collection[str]) -> set[str]:
        if not self.management:
            return set()
        queues = await self.management.listing.get(self.settings.worker_poll_interval_seconds)
        return {queue["name"] for queue in self._task_queues(queues.values())}

    @property
    def unlisted_reason(self) -> str | None:
        if self.management and not self.management.is_down:
            return None
        fix = "which is not answering" if self.management else "and rabbitmq_management_url is not set"
        return f"RabbitMQ names its queues only through its management API, {fix}. {ONLY_NAMED_QUEUES}"

    def _task_queues(self, queues: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
        return [queue for queue in queues if may_hold_tasks(queue, self.settings.event_queue_prefix)]

    async def remove_plugin_routes(self) -> None:
        lanes = [lane_exchange(self.settings.event_exchange, lane) for lane in LANE_BYTES]
        for name in (starting_exchange(self.settings.control_exchange), *lanes):
            async with self.link.channel() as channel:
                with suppress(ChannelPreconditionFailed):
                    await channel.exchange_delete(wire_name(name), if_unused=True)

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
        unacked = {q["name"]: q.get("messages_unacknowledged") for q in self._task_queues(queues)}
        warnings = [
            f"RabbitMQ has a {resource} alarm and blocks every publisher until it clears."
            for resource, raised in alarms.items()
            if raised
        ]
        return details | {"management": "ok", "alarms": alarms, "unacked": unacked}, warnings
