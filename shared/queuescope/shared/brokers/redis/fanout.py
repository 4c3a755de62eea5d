"""Listens to one of the worker plugin's fanout exchanges."""

import time
from collections.abc import Callable

from queuescope.shared.brokers.redis.keys import RedisKeys
from queuescope.shared.brokers.redis.layout import escape_glob

_PING_SECONDS = 10


async def hear_fanout(keys: RedisKeys, exchange: str, hear: Callable[[bytes], None]) -> None:
    """Ends when the connection has gone silent."""
    async with keys.link.attempt(None) as client, client.pubsub() as listener:
        await listener.psubscribe(*map(escape_glob, keys.fanout_channels(exchange)))
        heard_at = time.monotonic()
        while time.monotonic() - heard_at < 3 * _PING_SECONDS:
            message = await listener.get_message(timeout=_PING_SECONDS)
            if message is None:
                await listener.ping()
                continue
            heard_at = time.monotonic()
            if message["type"] == "pmessage":
                hear(message["data"])
