"""The Redis adapter."""

from collections.abc import Collection, Iterable, Mapping
from itertools import islice
from typing import Any, NamedTuple

from queuescope.shared.base.resources import load_script
from queuescope.shared.base.settings import Settings
from queuescope.shared.brokers.address import BrokerAddress
from queuescope.shared.brokers.base import REPLY_SECONDS, Broker, Command, Depth, Replies
from queuescope.shared.brokers.health import eviction_warnings, redis_details
from queuescope.shared.brokers.redis.control import RedisControl
from queuescope.shared.brokers.redis.discovery import RedisDiscovery
from queuescope.shared.brokers.redis.layout import ALL_STEPS, RedisLayout, escape_glob
from queuescope.shared.brokers.redis.link import RedisLink
from queuescope.shared.brokers.redis.unacked import CHUNK_BYTES, Unacked, UnackedReader
from queuescope.shared.protocol.messages import TaskHeader, parse_task_header

_LISTS_PER_CALL = 2_500
_LIST_LENGTHS = load_script(__file__, "list_lengths")
_READ_LIST = load_script(__file__, "read_list")
_EMPTY = Depth(0, exists=False, reason="The queue is empty; Redis keeps no list for an empty queue.")
_NOT_A_LIST = Depth(None, exists=None, reason="The Redis key with this queue's name is not a list.")


class PriorityList(NamedTuple):
    step: int
    key: str


class RedisBroker(Broker):
    def __init__(self, address: BrokerAddress, settings: Settings) -> None:
        super().__init__(address, settings)
        self.link = RedisLink(address, settings.broker_transport_options)
        self.layout = RedisLayout.from_options(settings.broker_transport_options)
        self._control = RedisControl(self.link, settings.control_exchange)
        self._discovery = RedisDiscovery(self.link, settings.event_exchange)
        self._unacked = UnackedReader(self.link)

    async def close(self) -> None:
        await self.link.close()

    def adopt(self, transport_options: Mapping[str, Any]) -> None:
        self.layout = RedisLayout.from_options(
            {**transport_options, **self.settings.broker_transport_options}
        )

    @property
    def seps_seen(self) -> set[str]:
        return self._discovery.seps

    def lists(self, queue: str) -> list[PriorityList]:
        """The queue's lists in the order in which workers empty them, with the key prefix.

        While nobody has confirmed the separator or the steps, this is every list that could be the queue's.
        """
        layout = self.layout
        seps = [layout.sep] if layout.knows("sep") else sorted({layout.sep, *self.seps_seen})
        return self._lists(
            queue, layout.priority_steps if layout.knows("priority_steps") else ALL_STEPS, seps
        )

    def _lists(self, queue: str, steps: Iterable[int], seps: list[str]) -> list[PriorityList]:
        others = self._discovery.queues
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
            lengths |= {chunk[index - 1]: n for index, n in await self.link.run(_LIST_LENGTHS, chunk)}
        return lengths

    async def depths(self, queues: Collection[str]) -> dict[str, Depth]:
        keys = {queue: [each.key for each in self.lists(queue)] for queue in queues}
        lengths = await self.lengths(key for group in keys.values() for key in group)
        depths = {}
        for queue, group in keys.items():
            ready = sum(max(lengths.get(key, 0), 0) for key in group)
            empty = _NOT_A_LIST if lengths.get(group[0]) == -1 else _EMPTY
            depths[queue] = Depth(ready, exists=True) if ready else empty
        return depths

    async def stray_lists(self, queues: Collection[str]) -> dict[str, dict[str, int]]:
        """For each queue, lists under another separator or step than its workers read, with their lengths."""
        seps = sorted({self.layout.sep, RedisLayout().sep, *self.seps_seen})
        owners = {
            each.key: queue
            for queue in queues
            for each in set(self._lists(queue, ALL_STEPS, seps)) - set(self.lists(queue))
        }
        strays: dict[str, dict[str, int]] = {}
        for key, length in (await self.lengths(owners)).items():
            if length > 0:
                strays.setdefault(owners[key], {})[key] = length
        return strays

    async def front(self, key: str, count: int) -> list[TaskHeader | None]:
        """The next messages of a list. For a few thousand at most: see `read_list.lua`."""
        headers: list[TaskHeader | None] = []
        while (wanted := min(count - len(headers), 250)) and (
            entries := await self.link.run(_READ_LIST, [key], [len(headers), wanted, CHUNK_BYTES])
        ):
            headers += map(parse_task_header, entries)
        return headers

    async def unacked(self) -> list[Unacked]:
        return await self._unacked.read(self.layout)

    async def discover(self, known: Collection[str], *, thorough: bool) -> set[str]:
        await self._discovery.look(self.layout, known, thorough=thorough)
        self.bindings = frozenset(self._discovery.bindings)
        return {binding.queue for binding in self.bindings}

    async def other_key_prefixes(self) -> list[str]:
        """The key prefixes, other than ours, under which workers have been seen in the first keys."""
        suffix = RedisLayout().binding_key(f"{self.settings.control_exchange}.pidbox")
        async with self.link.attempt() as client:
            _, keys = await client.scan(0, f"*{escape_glob(suffix)}", 5_000)
        prefixes = {key.decode(errors="replace").removesuffix(suffix) for key in keys}
        return sorted(prefixes - {self.layout.global_keyprefix})

    async def ask(self, command: Command, timeout_seconds: float = REPLY_SECONDS) -> Replies:
        if command.addresses_nobody:
            return Replies()
        return await self._control.ask(self.layout, command, timeout_seconds)

    async def tell(self, command: Command) -> None:
        if not command.addresses_nobody:
            await self._control.tell(self.layout, command.payload())

    async def ping(self) -> None:
        async with self.link.attempt() as client:
            await client.ping()

    async def describe(self) -> tuple[dict[str, Any], list[str]]:
        async with self.link.attempt() as client:
            details = redis_details(await client.info())
        return details, eviction_warnings(details["memory"])
