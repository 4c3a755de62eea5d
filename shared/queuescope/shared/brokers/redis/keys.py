"""Which Redis lists make up a queue, by what the settings, the workers and the keyspace have shown."""

from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from queuescope.shared.base.resources import load_script
from queuescope.shared.brokers.redis.discovery import RedisDiscovery
from queuescope.shared.brokers.redis.layout import ALL_STEPS, RedisLayout
from queuescope.shared.brokers.redis.link import RedisLink

_LISTS_PER_CALL = 2_500
_LIST_LENGTHS = load_script(__file__, "list_lengths")


class PriorityList(NamedTuple):
    step: int
    key: str


class RedisKeys:
    def __init__(self, link: RedisLink, layout: RedisLayout, event_exchange: str) -> None:
        self.link = link
        # Replaced whenever workers report their options.
        self.layout = layout
        self.discovery = RedisDiscovery(link, event_exchange)

    @property
    def seps_seen(self) -> set[str]:
        return self.discovery.seps

    def fanout_channels(self, exchange: str) -> list[str]:
        """Ask once connected: they name the database, which a failover URL may change."""
        is_sentinel = self.link.address.transport == "sentinel"
        return self.layout.fanout_channels(exchange, self.link.db, sentinel=is_sentinel)

    def lists(self, queue: str) -> list[PriorityList]:
        """The queue's lists in the order in which workers empty them, with the key prefix.

        While nobody has confirmed the separator or the steps, this is every list that could be the queue's.
        """
        layout = self.layout
        seps = [layout.sep] if layout.knows("sep") else sorted({layout.sep, *self.seps_seen})
        return self.possible_lists(
            queue, layout.priority_steps if layout.knows("priority_steps") else ALL_STEPS, seps
        )

    def possible_lists(self, queue: str, steps: Iterable[int], seps: list[str]) -> list[PriorityList]:
        others = self.discovery.queues
        return [PriorityList(0, self.layout.key(queue))] + [
            PriorityList(step, self.layout.list_key(queue, step, sep))
            for step in steps
            for sep in seps
            if step and f"{queue}{sep}{step}" not in others
        ]

    async def lengths(self, keys: Iterable[str]) -> dict[str, int]:
        """The lists that are not empty; -1 for a key of another type."""
        lengths: dict[str, int] = {}
        remaining = iter(keys)
        while chunk := list(islice(remaining, _LISTS_PER_CALL)):
            async with self.link.attempt() as client:
                if not await client.exists(*chunk):
                    continue
            lengths |= {chunk[index - 1]: n for index, n in await self.link.run(_LIST_LENGTHS, chunk)}
        return lengths
