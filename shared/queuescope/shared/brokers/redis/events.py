"""The events capability on Redis."""

from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager

from queuescope.shared.base.errors import InvalidInput
from queuescope.shared.base.settings import Settings
from queuescope.shared.brokers.address import parse_broker_url
from queuescope.shared.brokers.ports.events import Batch, EventSource, Intake, Keep, Lane, lane_exchange
from queuescope.shared.brokers.redis.arrivals import hear_arrivals
from queuescope.shared.brokers.redis.event_source import RedisSource
from queuescope.shared.brokers.redis.event_stream import EventStream, stream_keys
from queuescope.shared.brokers.redis.event_subscription import Subscription
from queuescope.shared.brokers.redis.keys import RedisKeys
from queuescope.shared.brokers.redis.link import RedisLink
from queuescope.shared.brokers.redis.plugin_lanes import hear_lane

_BUFFER_BYTES = 64 * 1024 * 1024


class RedisEvents:
    def __init__(self, keys: RedisKeys, settings: Settings) -> None:
        self._keys = keys
        self._link = keys.link
        self._exchange = settings.event_exchange
        self._bus_url = settings.bus_url

    @asynccontextmanager
    async def open_source(self, intake: Intake[Batch]) -> AsyncIterator[EventSource]:
        async with self._bus() as bus:
            cap_bytes = _BUFFER_BYTES if intake.buffer_bytes is None else intake.buffer_bytes
            stream = EventStream(bus, self._keys.layout.key(intake.buffer_name), intake.replica_id, cap_bytes)
            yield RedisSource(intake, Subscription(self._link, self._channels), stream)

    async def hear_arrivals(self, announce: Callable[[str], None]) -> None:
        await hear_arrivals(self._link, self._channels, announce)

    async def hear_plugin(self, buffer: str, lane: Lane, keep: Keep) -> None:
        await hear_lane(self._keys, lane_exchange(self._exchange, lane), lane, keep)

    async def ignore_plugin(self, buffer: str, lane: Lane) -> None:
        """Pub/sub collects nothing."""

    async def has_buffer(self, name: str) -> bool:
        async with self._bus() as bus, bus.attempt() as client:
            return bool(await client.exists(*stream_keys(self._keys.layout.key(name))))

    async def remove_buffer(self, name: str) -> None:
        async with self._bus() as bus, bus.attempt() as client:
            await client.delete(*stream_keys(self._keys.layout.key(name)))

    @asynccontextmanager
    async def _bus(self) -> AsyncIterator[RedisLink]:
        if not self._bus_url:
            yield self._link
            return
        address = parse_broker_url(self._bus_url)
        if address.transport != "redis":
            raise InvalidInput("The setting bus_url must be a Redis URL.")
        bus = RedisLink(address, {})
        try:
            yield bus
        finally:
            await bus.close()

    def _channels(self) -> Collection[str]:
        return self._keys.fanout_channels(self._exchange)
