"""Cheap looks at a broker that keeps its queues as lists, which can be read in place."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import NamedTuple


class Front(NamedTuple):
    """The next message of one of a queue's lists. An unreadable one has no id."""

    queue: str
    task_id: str | None


class Peek(ABC):
    @property
    @abstractmethod
    def key_prefix(self) -> str: ...

    @abstractmethod
    async def fronts(self, queues: Collection[str]) -> list[Front]: ...

    @abstractmethod
    async def ready_ids(self, queue: str, most: int) -> set[str] | None:
        """None unless every message was read, which takes a list that no worker shifts meanwhile."""

    @abstractmethod
    async def stray_lists(self, queues: Collection[str]) -> dict[str, dict[str, int]]:
        """For each queue, lists under another separator or step than its workers read, with their lengths."""

    @abstractmethod
    async def other_key_prefixes(self) -> list[str]:
        """The key prefixes, other than ours, under which workers have been seen in the first keys."""
