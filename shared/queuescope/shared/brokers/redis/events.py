"""The events capability on Redis."""

from collections.abc import AsyncIterator, Collection
from contextlib import AsyncExitStack, asynccontextmanager

from queuescope.shared.base.errors import InvalidInput
from queuescope.shared.base.settings import Settings
from queuescope.shared.brokers.address import parse_broker_url
from queuescope.shared.brokers.ports.events import Batch, EventSource, Intake
from queuescope.shared.brokers.redis.event_source import RedisSource
from queuescope.shared.brokers.redis.event_stream import EventStream
from queuescope.shared.brokers.redis.event_subscription import Subscription
from queuescope.shared.brokers.redis.keys import RedisKeys
from queuescope.shared.brokers.redis.link import RedisLink

_BUFFER_BYTES = 64 * 1024 * 1024


class RedisEvents:
    def __init__(self, keys: RedisKeys, settings: Settings) -> None:
        self._keys = keys
        self._link = keys.link
        self._exchange = settings.event_exchange
        self._bus_url = settings.bus_url

    @asynccontextmanager
    async def open_source(self, intake: Intake[Batch]) -> AsyncIterator[EventSource]:
        async with AsyncExitStack() as stack:
            bus = self._link
            if self._bus_url:
                address = parse_broker_url(self._bus_url)
                if address.transport != "redis":
                    raise InvalidInput("The setting bus_url must be a Redis URL.")
                bus = RedisLink(address, {})
                stack.push_async_callback(bus.close)
            cap_bytes = _BUFFER_BYTES if intake.buffer_bytes is None else intake.buffer_bytes
            stream = EventStream(bus, self._keys.layout.key(intake.buffer_name), intake.replica_id, cap_bytes)
            yield RedisSource(intake, Subscription(self._link, self._channels), stream)

    def _channels(self) -> Collection[str]:
        sentinel = self._link.address.transport == "sentinel"
        return self._keys.layout.fanout_channels(self._exchange, self._link.db, sentinel=sentinel)
