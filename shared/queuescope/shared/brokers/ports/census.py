"""Counting a queue exactly, on a broker where that disturbs the queue and so is an operation."""

from abc import abstractmethod

from queuescope.shared.brokers.ports.journal import Journal
from queuescope.shared.brokers.ports.queues import QueueChanger

MOST_TASK_NAMES = 10_000


class Tally:
    """By task name, which is None for entries that are no tasks."""

    def __init__(self) -> None:
        self._by_name: dict[str | None, tuple[int, int, int]] = {}

    def add(self, name: str | None, messages: int, size_bytes: int, cancelled: int) -> None:
        if name not in self._by_name and len(self._by_name) >= MOST_TASK_NAMES:
            name = "(other names)"
        before = self._by_name.get(name, (0, 0, 0))
        self._by_name[name] = (before[0] + messages, before[1] + size_bytes, before[2] + cancelled)

    def rows(self) -> list[tuple[str | None, int, int, int]]:
        """As `add` takes them, the most frequent first."""
        return sorted(((name, *sums) for name, sums in self._by_name.items()), key=lambda row: -row[1])


class Counting(QueueChanger):
    @abstractmethod
    async def count(self, journal: Journal) -> Tally:
        """Goes on from where the last attempt ended. The journal gets the id and name of each message."""
