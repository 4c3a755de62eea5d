"""Purges a RabbitMQ queue, into the trash or for good.

RabbitMQ cannot commit together with PostgreSQL. A message is acknowledged only once it is stored, so a crash
can repeat a batch and never loses one.
"""

from collections import Counter
from dataclasses import dataclass, field

from aiormq.abc import AbstractChannel
from aiormq.exceptions import AMQPChannelError

from queuescope.shared.base.masking import describe_error
from queuescope.shared.brokers.base import CHUNK_BYTES, Broker
from queuescope.shared.brokers.counted_purge import PURGE_SECONDS, existing_depth, purge_by_count
from queuescope.shared.brokers.ports.journal import Journal
from queuescope.shared.brokers.ports.purge import INTERRUPTED_EARLY, Purge
from queuescope.shared.brokers.ports.queues import Extent, KnownQueue
from queuescope.shared.brokers.rabbitmq.deliveries import (
    BATCH_SECONDS,
    identify_message,
    operation_link,
    take_message,
)
from queuescope.shared.brokers.rabbitmq.link import RabbitLink
from queuescope.shared.brokers.rabbitmq.names import wire_name
from queuescope.shared.brokers.rabbitmq.records import pack_record
from queuescope.shared.brokers.rabbitmq.trash import RabbitTrash
from queuescope.shared.protocol.entries import Identity

_BATCH_MESSAGES = 500
# Each interruption returns a batch to the queue, and a quorum queue drops a message on its 21st return.
_MOST_ATTEMPTS = 5


class RabbitPurge(Purge):
    def __init__(self, broker: Broker, link: RabbitLink) -> None:
        self._broker = broker
        self._link = link
        self.trash = RabbitTrash(broker)

    async def measure(self, queue: KnownQueue) -> Extent:
        return Extent(await existing_depth(self._broker, queue.name))

    async def empty(self, journal: Journal) -> None:
        if journal.permanent:
            await purge_by_count(journal, self._remove_all)
            return
        async with operation_link(self._broker.address) as link:
            await _PurgeAttempt(link, journal).run()

    async def _remove_all(self, queue: str) -> int:
        async with self._link.channel(PURGE_SECONDS) as wrapper:
            channel = await wrapper.get_underlay_channel()
            return (await channel.queue_purge(wire_name(queue))).message_count or 0


@dataclass
class _Batch:
    identities: list[Identity] = field(default_factory=list)
    records: list[bytes] = field(default_factory=list)
    size_bytes: int = 0
    last_tag: int = 0
    # Its messages, and those that workers took in between.
    passed: int = 0

    @property
    def is_full(self) -> bool:
        return len(self.records) >= _BATCH_MESSAGES or self.size_bytes >= CHUNK_BYTES


class _PurgeAttempt:
    def __init__(self, link: RabbitLink, journal: Journal) -> None:
        self._link = link
        self._journal = journal
        self._last_depth = journal.total if journal.attempt == 1 else None
        self._repeats: Counter[bytes] = Counter()

    async def run(self) -> None:
        journal = self._journal
        if journal.attempt > _MOST_ATTEMPTS:
            await journal.give_up("The purge was interrupted too often. The rest of the messages still wait.")
        elif last := await journal.last_chunk():
            # Stored, and perhaps not acknowledged.
            self._repeats.update(last.messages)
        elif journal.attempt > 1:
            await journal.give_up(INTERRUPTED_EARLY)
        while not journal.error and await self._purge_batch():
            pass

    async def _purge_batch(self) -> bool:
        """Whether there may be more."""
        journal = self._journal
        async with self._link.channel(BATCH_SECONDS) as wrapper:
            channel = await wrapper.get_underlay_channel()
            try:
                batch = await self._take_batch(channel)
            except AMQPChannelError as refusal:
                await journal.give_up(f"RabbitMQ refused to hand over messages: {describe_error(refusal)}.")
                return False
            journal.scanned += batch.passed
            if batch.records:
                await journal.store(0, batch.identities, batch.records)
            if batch.last_tag:
                await channel.basic_ack(batch.last_tag, multiple=True)
        return batch.is_full

    async def _take_batch(self, channel: AbstractChannel) -> _Batch:
        """One at a time, since a consumer's prefetch cannot be bounded in bytes, nor stop at a given message."""
        journal, batch = self._journal, _Batch()
        while not batch.is_full:
            due = journal.total - journal.scanned - batch.passed
            message = await take_message(channel, journal.queue) if due > 0 or self._repeats else None
            if not message:
                break
            record = pack_record(message)
            # A depth that fell by more than this message shows that workers took some of those that were due.
            depth = message.message_count or 0
            overtaken = max(self._last_depth - 1 - depth, 0) if self._last_depth is not None else 0
            self._last_depth = depth
            if message.redelivered and self._repeats[record] > 0:
                self._repeats[record] -= 1
            elif due <= overtaken:
                break
            else:
                self._repeats.clear()
                batch.passed += 1 + overtaken
                batch.size_bytes += len(record)
                batch.identities.append(identify_message(message))
                batch.records.append(record)
            batch.last_tag = message.delivery_tag or 0
        return batch
