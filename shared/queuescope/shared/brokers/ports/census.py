"""Counting a queue exactly, on a broker where that disturbs the queue and so is an operation."""

from abc import abstractmethod

from queuescope.shared.brokers.ports.journal import Journal
from queuescope.shared.brokers.ports.queues import QueueChanger

MOST_TASK_NAMES = 10_000


class NameCounts:
    """By task name, which is None for entries that are no tasks."""

    def __init__(self) -> None:
        self._by_name: dict[str | None, list[int]] = {}

    def add(self, name: str | None, messages: int, size_bytes: int, cancelled: int) -> None:
        if (sums := self._by_name.get(name)) is None:
            has_room = len(self._by_name) < MOST_TASK_NAMES
            sums = self._by_name.setdefault(name if has_room else "(other names)", [0, 0, 0])
        sums[0] += messages
        sums[1] += size_bytes
        sums[2] += cancelled

    def rows(self) -> list[tuple[str | None, int, int, int]]:
        """As `add` takes them, the most frequent first."""
        rows = [(name, count, size, cancelled) for name, (count, size, cancelled) in self._by_name.items()]
        return sorted(rows, key=lambda row: -row[1])


class Counting(QueueChanger):
    @abstractmethod
    async def count(self, journal: Journal) -> NameCounts:
        """Goes on from where the last attempt ended. The journal gets the id and name of each message."""
