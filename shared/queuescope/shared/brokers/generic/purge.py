"""Purges a queue through kombu, which cannot hand over the messages."""

from collections.abc import Awaitable, Callable

from queuescope.shared.brokers.base import Broker
from queuescope.shared.brokers.counted_purge import existing_depth, purge_by_count
from queuescope.shared.brokers.ports.capability import Unsupported
from queuescope.shared.brokers.ports.journal import Journal
from queuescope.shared.brokers.ports.purge import Purge
from queuescope.shared.brokers.ports.queues import Extent, KnownQueue


class GenericPurge(Purge):
    def __init__(self, broker: Broker, remove_all: Callable[[str], Awaitable[int]]) -> None:
        self._broker = broker
        self._remove_all = remove_all
        self.trash = self._no_trash = Unsupported(f"The {broker.transport} transport has no trash.")

    async def measure(self, queue: KnownQueue) -> Extent:
        return Extent(await existing_depth(self._broker, queue.name))

    async def empty(self, journal: Journal) -> None:
        if journal.permanent:
            await purge_by_count(journal, self._remove_all)
        else:
            await journal.give_up(self._no_trash.reason)
