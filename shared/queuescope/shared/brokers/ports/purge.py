"""Emptying a queue, and putting back what an operation moved to the trash."""

from abc import abstractmethod
from collections.abc import Collection, Mapping
from typing import Protocol

from queuescope.shared.brokers.ports.capability import Unsupported
from queuescope.shared.brokers.ports.journal import Journal
from queuescope.shared.brokers.ports.queues import QueueChanger

FOREIGN_TRASH = "These messages came from another kind of broker than the one in use now."
INTERRUPTED_EARLY = "The purge was interrupted before it removed anything. Ask for it again."


class Trash(Protocol):
    async def check_restorable(self, queue: str, list_keys: list[str]) -> None:
        """Raises if messages that came from there cannot be put back now."""

    async def restore(self, journal: Journal) -> None:
        """Goes on from where the last attempt ended."""


class Purge(QueueChanger):
    # Without it, only a permanent purge is possible.
    trash: Trash | Unsupported

    @abstractmethod
    async def empty(self, journal: Journal) -> None:
        """Never takes a message that was sent long after the purge was asked for, whatever the attempt."""

    async def read_receipt(self, removal_id: str) -> Mapping[int, int] | None:
        """For each chunk of a removal, how many messages the broker knows to be back.

        None if it has no record of the removal. Asked only about trash that was stored with anchors.
        """
        return None

    async def drop_receipts(self, removal_ids: Collection[str]) -> None:
        """Those of other installations stay, unless they have expired."""
        return
