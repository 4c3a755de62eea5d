"""Carries an operation's work on RabbitMQ forward in steps, each of which happens exactly once.

RabbitMQ cannot commit together with PostgreSQL. So each transaction also publishes a receipt, from which
the next attempt learns whether the last step took place. A receipt is transient, because a broker that
crashes may keep only a part of a transaction. Without one, a step is repeated rather than skipped.
"""

import asyncio
import hashlib
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import msgpack
from pamqp.commands import Basic, Queue, Tx

from queuescope.shared.brokers.ports.journal import Journal
from queuescope.shared.brokers.rabbitmq.deliveries import BATCH_MESSAGES, Taker
from queuescope.shared.brokers.rabbitmq.records import RawMessage
from queuescope.shared.brokers.rabbitmq.wire import LOCKED, Wire, WireRefusal

_TURN_SECONDS = 8
_RECEIPT_ARGUMENTS: dict[str, Any] = {
    "x-queue-type": "classic",
    "x-max-length": 1,
    "x-expires": 7 * 24 * 3600 * 1000,
}
_NO_PROPERTIES = bytes(2)


@dataclass(frozen=True)
class StepProgress:
    serial: int = 0
    # Taking the queue onto the shelf.
    is_taken: bool = False
    parcels: int = 0
    shelved: int = 0
    body_bytes: int = 0
    passed: int = 0
    took_at: float = 0
    fruitless_tries: int = 0
    # Sending it out again: the parts before `part` are out, and `sent` messages of that one.
    part: int = 0
    sent: int = 0
    parcels_done: int = 0
    chunks_done: int = 0
    # From this parcel on, every message goes back as it was.
    unchanged_from: int | None = None
    # How many of its last parcel a move got out before the target refused.
    last_move: int | None = None
    is_sent: bool = False
    # After a refusal, messages go one at a time for a while, so that no further batch is accepted in part.
    single_sends: int = 0


def receipt_queue(operation_id: str) -> str:
    return f"queuescope.operation.{operation_id}"


async def lock_queue(wire: Wire, queue: str) -> bool:
    """Against other installations and earlier attempts, for as long as the connection lasts."""
    name = f"queuescope.operation.lock.{hashlib.sha256(queue.encode()).hexdigest()[:32]}"
    ends = time.monotonic() + _TURN_SECONDS
    while time.monotonic() < ends:
        try:
            await wire.call(Queue.Declare(queue=name, exclusive=True, arguments={"x-queue-type": "classic"}))
            return True
        except WireRefusal as refusal:
            if refusal.code != LOCKED:
                raise
        await asyncio.sleep(0.5)
    return False


class Steps:
    def __init__(self, wire: Wire, journal: Journal, progress: StepProgress, *, has_receipts: bool) -> None:
        self.wire = wire
        self.journal = journal
        self.progress = progress
        # Whether the broker may have kept or redelivered what the last attempt had settled.
        self.is_unsure = False
        self._has_receipts = has_receipts
        self._receipts = receipt_queue(journal.id)

    async def resume(self, *, sends: bool) -> None:
        """Settles what became of the last attempt's last step."""
        wire, saved, shelf = self.wire, self.progress, self.journal.shelf
        await wire.call(Queue.Declare(queue=self._receipts, durable=True, arguments=dict(_RECEIPT_ARGUMENTS)))
        found = await Taker(wire, self._receipts, may_consume=False).take(1)
        receipt = read_progress(found[0].message[1]) if found else None
        if receipt and receipt.serial == saved.serial + 1:
            self.progress = receipt
        elif receipt and receipt.serial == saved.serial:
            if not saved.is_taken:
                await shelf.clear(saved.parcels)
        elif saved.is_taken:
            self.is_unsure = sends and saved.parcels + saved.part > 0 and not saved.is_sent
        else:
            pending = await shelf.get(saved.parcels)
            self.progress = replace(saved, **after_parcel(saved, pending)) if pending else saved
            self.is_unsure = self.progress.parcels > 0
        if not self._has_receipts:
            # So that no later attempt trusts a receipt from before this one.
            self.progress = replace(self.progress, serial=self.progress.serial + 2)
        await self.save()
        await self.commit(up_to=found[0].tag if found else 0)

    async def save(self, **changes: Any) -> None:
        self.progress = replace(self.progress, **changes)
        packed = msgpack.packb(asdict(self.progress))
        await self.journal.shelf.save_progress(packed, may_repeat=self.is_unsure)

    async def commit(
        self, queue: str = "", messages: Sequence[RawMessage] = (), up_to: int = 0, **changes: Any
    ) -> None:
        """Publishes the messages, acknowledges the deliveries up to a tag, and makes the changes: all or none."""
        wire, after = self.wire, replace(self.progress, serial=self.progress.serial + 1, **changes)
        await wire.call(Tx.Select())
        wire.returned = 0
        wire.publish(queue, messages)
        if up_to:
            wire.send(Basic.Ack(up_to, multiple=True))
        if self._has_receipts:
            wire.publish(self._receipts, [(_NO_PROPERTIES, msgpack.packb(asdict(after)))])
        try:
            await wire.call(Tx.Commit())
            if wire.returned:
                raise WireRefusal(None, "the queue no longer exists")
        except WireRefusal:
            # The receipt arrives even if a queue refuses messages, so it must not be believed.
            self.is_unsure = self.is_unsure or len(messages) > 1
            await self.save(serial=after.serial + 1, single_sends=BATCH_MESSAGES)
            raise
        self.progress = after
        await self.save()


def read_progress(packed: bytes | None) -> StepProgress:
    return StepProgress(**msgpack.unpackb(packed)) if packed else StepProgress()


def after_parcel(progress: StepProgress, records: list[bytes], overtaken: int = 0) -> dict[str, Any]:
    """The changes that a new parcel makes."""
    return {
        "parcels": progress.parcels + 1,
        "shelved": progress.shelved + len(records),
        "body_bytes": progress.body_bytes + sum(len(msgpack.unpackb(record)[1]) for record in records),
        "passed": progress.passed + len(records) + overtaken,
        "took_at": time.time(),
        # This attempt may yet fail with the next batch in hand.
        "fruitless_tries": 1,
    }
