"""The publish capability: putting new messages at the back of queues."""

from collections.abc import Collection, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from queuescope.shared.protocol.composing import Envelope

# A queue, and what to put there.
Outgoing = tuple[str, Envelope]


class Refused(Exception):
    """The broker did not take all of a batch, and sending it again could double the rest."""


class Sender(Protocol):
    async def send(self, number: int, messages: Sequence[Outgoing]) -> None:
        """Batches are numbered from 0. One that this operation has sent before is not sent again."""


class Publish(Protocol):
    async def send_one(self, message: Outgoing) -> None: ...

    def open_sender(self, operation_id: str) -> AbstractAsyncContextManager[Sender]:
        """The broker keeps a receipt with each batch, which tells the next attempt whether it went out."""

    async def clean_up(self, operation_id: str) -> None:
        """Once the operation sends no more. What must stay for a stalled attempt expires."""

    async def drop_receipts(self, operation_ids: Collection[str]) -> None:
        """At once, for when no service runs."""
