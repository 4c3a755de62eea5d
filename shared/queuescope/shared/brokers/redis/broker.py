"""The Redis adapter."""

from collections.abc import Collection, Mapping
from typing import Any

from queuescope.shared.base.settings import Settings
from queuescope.shared.brokers.address import BrokerAddress
from queuescope.shared.brokers.base import Broker, Depth
from queuescope.shared.brokers.health import eviction_warnings
from queuescope.shared.brokers.redis.browse import RedisBrowse
from queuescope.shared.brokers.redis.control import RedisControl
from queuescope.shared.brokers.redis.edit import RedisEdit
from queuescope.shared.brokers.redis.events import RedisEvents
from queuescope.shared.brokers.redis.health import redis_details
from queuescope.shared.brokers.redis.identity import RedisIdentity
from queuescope.shared.brokers.redis.keys import RedisKeys
from queuescope.shared.brokers.redis.layout import RedisLayout
from queuescope.shared.brokers.redis.link import RedisLink
from queuescope.shared.brokers.redis.peek import RedisPeek
from queuescope.shared.brokers.redis.publish import RedisPublish
from queuescope.shared.brokers.redis.purge import RedisPurge
from queuescope.shared.brokers.redis.sweep import RedisSweep
from queuescope.shared.brokers.redis.unacked import RedisUnacked
from queuescope.shared.protocol.traits import Traits

_EMPTY = Depth(0, exists=False, reason="The queue is empty; Redis keeps no list for an empty queue.")
_NOT_A_LIST = Depth(None, exists=None, reason="The Redis key with this queue's name is not a list.")


class RedisBroker(Broker):
    traits = Traits(
        delivery="pulled",
        can_disable_prefetch=True,
        window_grows=True,
        keeps_empty_queues=False,
        has_priority_lists=True,
    )

    def __init__(self, address: BrokerAddress, settings: Settings) -> None:
        super().__init__(address, settings)
        self.link = RedisLink(address, settings.broker_transport_options)
        layout = RedisLayout.from_options(settings.broker_transport_options)
        self.keys = RedisKeys(self.link, layout, settings.event_exchange)
        self.identity = RedisIdentity(self.keys, settings)
        self.control = RedisControl(self.keys, settings.control_exchange)
        self.events = RedisEvents(self.keys, settings)
        self.browse = RedisBrowse(self.keys)
        self.edit = RedisEdit(self.keys)
        self.publish = RedisPublish(self.keys)
        self.unacked = unacked = RedisUnacked(self.keys)
        self.purge = RedisPurge(self.keys, unacked)
        self.peek = RedisPeek(self.keys, settings.control_exchange)
        self._sweep = RedisSweep(self.keys, settings.worker_poll_interval_seconds)

    async def close(self) -> None:
        await self.link.close()

    def adopt(self, transport_options: Mapping[str, Any]) -> None:
        self.keys.layout = RedisLayout.from_options(
            {**transport_options, **self.settings.broker_transport_options}
        )

    async def depths(self, queues: Collection[str]) -> dict[str, Depth]:
        keys = {queue: [each.key for each in self.keys.lists(queue)] for queue in queues}
        lengths = await self.keys.lengths(key for group in keys.values() for key in group)
        depths = {}
        for queue, group in keys.items():
            ready = sum(max(lengths.get(key, 0), 0) for key in group)
            empty = _NOT_A_LIST if lengths.get(group[0]) == -1 else _EMPTY
            depths[queue] = Depth(ready, exists=True) if ready else empty
        return depths

    async def discover(self, known: Collection[str], *, thorough: bool) -> set[str]:
        await self.keys.discovery.look(self.keys.layout, known, thorough=thorough)
        self.bindings = frozenset(self.keys.discovery.bindings)
        return {binding.queue for binding in self.bindings}

    async def find_queues(self, known: Collection[str]) -> set[str]:
        found = await self._sweep.step(known)
        self.bindings = frozenset(self.keys.discovery.bindings)
        return found

    @property
    def unlisted_reason(self) -> None:
        return None

    async def ping(self) -> None:
        async with self.link.attempt() as client:
            await client.ping()

    async def describe(self) -> tuple[dict[str, Any], list[str]]:
        async with self.link.attempt() as client:
            details = redis_details(await client.info())
        return details, eviction_warnings(details["memory"])
