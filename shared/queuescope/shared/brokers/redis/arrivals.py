"""Hears workers come online on Redis."""

import math
from collections.abc import Callable, Collection
from contextlib import suppress

from queuescope.shared.brokers.redis.event_subscription import event_patterns
from queuescope.shared.brokers.redis.link import RedisLink
from queuescope.shared.protocol.events import ONLINE_ROUTING_KEY, announced_worker
from queuescope.shared.protocol.messages import UNREADABLE, decode_envelope_body, load_json


async def hear_arrivals(
    link: RedisLink, channels: Callable[[], Collection[str]], announce: Callable[[str], None]
) -> None:
    async with link.own_connection() as connection, link.attempt(None):
        # An ACL allows only the very patterns that it lists, so these are ingest's.
        await connection.send_command("PSUBSCRIBE", *event_patterns(channels()))
        # With fanout_patterns off, a channel's name has no routing key.
        wanted = {(name + key).encode() for name in channels() for key in ("", f"/{ONLINE_ROUTING_KEY}")}
        while True:
            match await connection.read_response(timeout=math.inf):
                case [b"pmessage", _, channel, raw] if channel in wanted:
                    with suppress(*UNREADABLE):
                        if name := announced_worker(decode_envelope_body(load_json(raw))):
                            announce(name)
