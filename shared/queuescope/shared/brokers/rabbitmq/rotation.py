"""Takes a RabbitMQ queue onto the operation's shelf, and sends it out again.

Sending each batch straight to the back of its queue would be quicker. But a priority queue would hand the
same messages out again, and a broker that crashes or a queue that is full could lose a batch.
"""

import hashlib
import time
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from pamqp.commands import Basic, Tx

from queuescope.shared.base.errors import Conflict
from queuescope.shared.brokers.ports.journal import QUEUE_IS_LOCKED, Journal
from queuescope.shared.brokers.ports.purge import INTERRUPTED_EARLY
from queuescope.shared.brokers.rabbitmq.deliveries import Taker, count_ready
from queuescope.shared.brokers.rabbitmq.foresight import Foresight, refused
from queuescope.shared.brokers.rabbitmq.queue_rules import QueueRules
from queuescope.shared.brokers.rabbitmq.records import (
    RawMessage,
    identify,
    pack_record,
    sendable_by,
    unpack_record,
    without_delivery_headers,
)
from queuescope.shared.brokers.rabbitmq.steps import Steps, after_parcel, lock_queue, read_progress
from queuescope.shared.brokers.rabbitmq.wire import Delivery, WireRefusal, open_wire
from queuescope.shared.protocol.entries import Identity

# Each interruption hands a batch back, and by default a quorum queue drops a message on its 21st return.
_MOST_FRUITLESS_TRIES = 3
# Producers that outrun the operation must not keep it going for ever.
_MOST_ARRIVALS = 50_000
_LONGEST_PURGE_PAUSE_SECONDS = 120
# A broker that crashes forgets the acknowledgements of its last moments.
_FORGOTTEN_PARCELS = 30


@asynccontextmanager
async def rotating(
    foresight: Foresight, journal: Journal, *, sends: bool = True
) -> AsyncIterator["Rotation | None"]:
    """None if it gave up with nothing on the shelf. With anything there it raises, and is tried again."""
    saved = read_progress(await journal.shelf.read_progress())
    has_begun = bool(saved.parcels or saved.is_taken or await journal.shelf.get(0))
    if journal.error and not has_begun:
        yield None
        return
    cannot_send = await foresight.reason_not_to_send()
    async with open_wire(foresight.address) as wire:
        steps, rotation = Steps(wire, journal, saved, has_receipts=not cannot_send), None
        try:
            if sends and cannot_send:
                raise Conflict(cannot_send)
            if not await lock_queue(wire, journal.queue):
                raise Conflict(f"{QUEUE_IS_LOCKED} Try again when it is done.")
            # A purge that has its messages needs the queue no more.
            needs_queue = sends or not has_begun
            rules = await foresight.rules(wire, journal.queue, must_exist=needs_queue)
            await steps.resume(sends=sends)
            rotation = Rotation(steps, rules, foresight.user)
        except (Conflict, WireRefusal) as error:
            if has_begun:
                raise _waiting(refused(error)) from None
            await journal.give_up(refused(error))
        try:
            yield rotation
        except WireRefusal as refusal:
            raise _waiting(refused(refusal)) from None


def _waiting(reason: str) -> Conflict:
    return Conflict(f"{reason} The messages that are off the queue are safe in the database meanwhile.")


class Rotation:
    def __init__(self, steps: Steps, rules: QueueRules, user: str) -> None:
        self.steps = steps
        self.rules = rules
        self._journal = steps.journal
        self._user = user

    async def take_all(self) -> None:
        """Also what arrives meanwhile, which so keeps its place behind the rest."""
        if not self.steps.progress.is_taken:
            depth = await count_ready(self.steps.wire, self._journal.queue)
            await self._take(self.steps.progress.passed + 3 * depth + _MOST_ARRIVALS, only_old=False)

    async def take_old(self) -> None:
        """No more than the queue held when the operation was asked for."""
        await self._take(self._journal.total, only_old=True)

    async def _take(self, most: int, *, only_old: bool) -> None:
        steps, journal = self.steps, self._journal
        if steps.progress.is_taken:
            return
        if not journal.error and (reason := self._reason_to_stop(only_old)):
            await journal.give_up(reason)
        await steps.save(fruitless_tries=steps.progress.fruitless_tries + 1, took_at=time.time())
        try:
            await self._take_batches(most, only_old)
        except WireRefusal as refusal:
            await journal.give_up(refused(refusal))
        await steps.save(is_taken=True, unchanged_from=0 if journal.error else None)

    def _reason_to_stop(self, only_old: bool) -> str | None:
        progress, limit = self.steps.progress, self.rules.delivery_limit
        if progress.fruitless_tries >= min(_MOST_FRUITLESS_TRIES, max(limit, 1) if limit else 20):
            return "It was interrupted too often. The rest of the messages still wait."
        if only_old and self._journal.attempt > 1 and not progress.parcels:
            return INTERRUPTED_EARLY
        if only_old and progress.parcels and time.time() - progress.took_at > _LONGEST_PURGE_PAUSE_SECONDS:
            return "The purge was interrupted for so long that newer messages may wait now. They were left."
        return None

    async def _take_batches(self, most: int, only_old: bool) -> None:
        steps, journal = self.steps, self._journal
        taker = Taker(steps.wire, journal.queue, may_consume=self.rules.may_consume)
        repeats = await self._latest_tasks() if steps.is_unsure else Counter()
        expected_depth = journal.total if journal.attempt == 1 else 0
        while not journal.error:
            overtaken = 0
            # A depth that fell further than expected shows that workers took some of those that were due.
            # 0 shows nothing, since a quorum queue that is slow to answer is reported as empty.
            if only_old and (depth := await count_ready(steps.wire, journal.queue)):
                overtaken, expected_depth = max(expected_depth - depth, 0), depth
            due = most - steps.progress.passed - overtaken
            if not (batch := await taker.take(due)):
                if due <= 0 and not only_old:
                    await journal.give_up(
                        "Messages arrive faster than they can be read. Stop their producer."
                    )
                return
            expected_depth -= len(batch)
            records = _new_records(batch, repeats)
            try:
                await journal.shelf.put(steps.progress.parcels, records)
            except Exception:
                await self._spare_the_delivery_limit(batch)
                raise
            await steps.commit(up_to=batch[-1].tag, **after_parcel(steps.progress, records, overtaken))
            journal.scanned = min(steps.progress.passed, journal.total) // 2

    async def _spare_the_delivery_limit(self, batch: list[Delivery]) -> None:
        """Sends a batch to the back of its queue as new, if handing it back might get it dropped."""
        limit = self.rules.delivery_limit
        is_low = limit is not None and limit < _MOST_FRUITLESS_TRIES
        if self.rules.kind == "quorum" and (is_low or any(each.is_redelivered for each in batch)):
            wire = self.steps.wire
            messages = [(without_delivery_headers(each.message[0]), each.message[1]) for each in batch]
            wire.publish(self._journal.queue, self._sendable(messages))
            wire.send(Basic.Ack(batch[-1].tag, multiple=True))
            await wire.call(Tx.Commit())

    def _sendable(self, messages: Sequence[RawMessage]) -> list[RawMessage]:
        return [(sendable_by(self._user, properties), body) for properties, body in messages]

    async def parcels(self) -> AsyncIterator[tuple[int, list[bytes]]]:
        """Those that are still to be dealt with. The caller ends each with `finish_parcel`."""
        progress, journal = self.steps.progress, self._journal
        journal.total = progress.shelved
        for number in range(progress.parcels_done, progress.parcels):
            yield number, await journal.shelf.get(number)
            journal.scanned = journal.total * (progress.parcels + number + 1) // (2 * progress.parcels)
        await self.steps.save(is_sent=True)

    async def finish_parcel(
        self, number: int, identities: list[Identity], trash: list[bytes] | None, note: bytes | None = None
    ) -> None:
        """Records the messages that the operation affected, unless an earlier attempt has."""
        journal = self._journal
        if identities and journal.chunks == self.steps.progress.chunks_done:
            await journal.store(0, identities, trash)
        await journal.shelf.clear(number, note)
        await self.steps.save(parcels_done=number + 1, chunks_done=journal.chunks)

    async def _latest_tasks(self) -> Counter[bytes]:
        """The digests of the last tasks on the shelf. Entries that are no tasks may well be alike."""
        parcels = self.steps.progress.parcels
        latest: Counter[bytes] = Counter()
        for number in range(max(parcels - _FORGOTTEN_PARCELS, 0), parcels):
            records = await self._journal.shelf.get(number)
            latest.update(_digest(each) for each in records if identify(unpack_record(each))[1])
        return latest

    async def send(self, part: int, queue: str, messages: Sequence[RawMessage], rules: QueueRules) -> None:
        """Parts are numbered upwards, and each attempt makes the same ones. What is out already is skipped."""
        steps = self.steps
        while steps.progress.part <= part and (rest := messages[self.sent_of(part) :]):
            room = await self.room(queue, rules)
            if room == 0:
                raise WireRefusal(None, f"the queue {queue!r} has reached its length limit")
            batch = rest[: 1 if steps.progress.single_sends else room]
            next_part, sent = (
                (part + 1, 0) if len(batch) == len(rest) else (part, self.sent_of(part) + len(batch))
            )
            single_sends = max(steps.progress.single_sends - 1, 0)
            await steps.commit(
                queue, self._sendable(batch), part=next_part, sent=sent, single_sends=single_sends
            )

    def sent_of(self, part: int) -> int:
        """Of a part that is not all out."""
        return self.steps.progress.sent if self.steps.progress.part == part else 0

    async def room(self, queue: str, rules: QueueRules) -> int | None:
        if rules.most_messages is None:
            return None
        return max(rules.most_messages - await count_ready(self.steps.wire, queue), 0)


def _digest(record: bytes) -> bytes:
    return hashlib.sha256(record).digest()


def _new_records(batch: list[Delivery], repeats: Counter[bytes]) -> list[bytes]:
    records = []
    for _, is_redelivered, (properties, body) in batch:
        record = pack_record((without_delivery_headers(properties), body))
        if repeats and is_redelivered and repeats[digest := _digest(record)] > 0:
            repeats[digest] -= 1
        else:
            records.append(record)
    return records
