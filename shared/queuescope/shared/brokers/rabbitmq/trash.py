"""Puts messages from the trash back into a RabbitMQ queue, each in the place that it had."""

import math
from collections.abc import AsyncIterator

from queuescope.shared.base.errors import Conflict
from queuescope.shared.brokers.base import CHUNK_BYTES, Broker
from queuescope.shared.brokers.counted_purge import existing_depth
from queuescope.shared.brokers.ports.journal import Journal
from queuescope.shared.brokers.ports.purge import FOREIGN_TRASH
from queuescope.shared.brokers.rabbitmq.deliveries import BATCH_MESSAGES
from queuescope.shared.brokers.rabbitmq.foresight import Foresight, check_room
from queuescope.shared.brokers.rabbitmq.order import FormerOrder
from queuescope.shared.brokers.rabbitmq.records import RawMessage, identify, unpack_record
from queuescope.shared.brokers.rabbitmq.rotation import Rotation, rotating


class RabbitTrash:
    def __init__(self, broker: Broker, foresight: Foresight) -> None:
        self._broker = broker
        self._foresight = foresight

    async def check_restorable(self, queue: str, list_keys: list[str]) -> None:
        if list_keys:
            raise Conflict(FOREIGN_TRASH)
        await existing_depth(self._broker, queue)

    async def restore(self, journal: Journal) -> None:
        async with rotating(self._foresight, journal) as rotation:
            if not rotation:
                return
            steps = rotation.steps
            await rotation.take_all()
            if not steps.progress.is_sent:
                await _send_all(rotation, journal)
        # Only now, so that every attempt above weaves the same messages together.
        if steps.progress.unchanged_from is None:
            for number in await journal.trash_numbers():
                await journal.note_restored(await journal.trash_chunk(number))
        for number in range(steps.progress.parcels):
            await journal.shelf.clear(number)


async def _send_all(rotation: Rotation, journal: Journal) -> None:
    steps = rotation.steps
    if steps.progress.unchanged_from is None and not (steps.progress.part or steps.progress.sent):
        await _keep_within_limits(rotation, journal)
    numbers = await journal.trash_numbers() if steps.progress.unchanged_from is None else []
    part, sent, size_bytes = 0, 0, 0
    batch: list[RawMessage] = []
    async for message in _woven(journal, steps.progress.parcels, numbers):
        batch.append(message)
        size_bytes += len(message[0]) + len(message[1])
        if len(batch) == BATCH_MESSAGES or size_bytes >= CHUNK_BYTES:
            await rotation.send(part, journal.queue, batch, rotation.rules)
            part, sent, size_bytes, batch = part + 1, sent + len(batch), 0, []
            journal.scanned = journal.total * sent // (journal.total + steps.progress.shelved)
    await rotation.send(part, journal.queue, batch, rotation.rules)
    await steps.save(is_sent=True)


async def _keep_within_limits(rotation: Rotation, journal: Journal) -> None:
    """If the trash does not fit, it stays where it is and only the waiting messages go back."""
    progress, rules = rotation.steps.progress, rotation.rules
    body_bytes = progress.body_bytes
    if rules.most_bytes is not None:
        async for _, (_, body) in _trash(journal, FormerOrder(), await journal.trash_numbers()):
            body_bytes += len(body)
    try:
        check_room(journal.queue, rules, progress.shelved + journal.total, body_bytes)
    except Conflict as refusal:
        await journal.give_up(f"{refusal} The messages stay in the trash.")
        await rotation.steps.save(unchanged_from=0)


async def _woven(journal: Journal, parcels: int, chunk_numbers: list[int]) -> AsyncIterator[RawMessage]:
    order = FormerOrder()
    async for note in journal.shelf.notes(of_undone=True):
        order.add(note)
    order.seal()
    # A newcomer among the old messages keeps its place. Those after the last old one go behind the trash.
    old_ones = await _count_up_to_last_old(journal, parcels, order)
    trash = _trash(journal, order, chunk_numbers)
    upcoming, reached = await anext(trash, None), -1
    for number in range(parcels):
        for message in map(unpack_record, await journal.shelf.get(number)):
            if (
                old_ones > 0
                and (position := order.position_of(identify(message)[0], reached + 1)) is not None
            ):
                reached = position
            while upcoming and upcoming[0] < (reached if old_ones > 0 else math.inf):
                yield upcoming[1]
                upcoming = await anext(trash, None)
            old_ones -= 1
            yield message
    while upcoming:
        yield upcoming[1]
        upcoming = await anext(trash, None)


async def _count_up_to_last_old(journal: Journal, parcels: int, order: FormerOrder) -> int:
    count = seen = 0
    for number in range(parcels):
        for record in await journal.shelf.get(number):
            seen += 1
            if order.position_of(identify(unpack_record(record))[0]) is not None:
                count = seen
    return count


async def _trash(
    journal: Journal, order: FormerOrder, numbers: list[int]
) -> AsyncIterator[tuple[int, RawMessage]]:
    for number in numbers:
        records = (await journal.trash_chunk(number)).messages
        for position, record in zip(order.removed_positions(number, len(records)), records, strict=True):
            yield position, unpack_record(record)
