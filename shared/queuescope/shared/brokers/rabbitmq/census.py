"""Counts a RabbitMQ queue by task name, by taking every message and putting it back."""

import msgpack

from queuescope.shared.brokers.ports.census import Counting, NameCounts
from queuescope.shared.brokers.ports.journal import Journal
from queuescope.shared.brokers.rabbitmq.changer import RabbitChanger
from queuescope.shared.brokers.rabbitmq.records import identify, read_expiry, unpack_record
from queuescope.shared.brokers.rabbitmq.rotation import rotating
from queuescope.shared.protocol.entries import is_cancel_expiry


class RabbitCounting(RabbitChanger, Counting):
    async def count(self, journal: Journal) -> NameCounts:
        async with rotating(self._foresight, journal) as rotation:
            if rotation:
                await rotation.take_all()
                async for number, records in rotation.parcels():
                    messages, counts = [unpack_record(record) for record in records], NameCounts()
                    await rotation.send(number, journal.queue, messages, rotation.rules)
                    identities = [identify(message) for message in messages]
                    for (_, name), message in zip(identities, messages, strict=True):
                        size_bytes = len(message[0]) + len(message[1])
                        counts.add(name, 1, size_bytes, is_cancel_expiry(read_expiry(message)))
                    await rotation.finish_parcel(number, identities, None, msgpack.packb(counts.rows()))
        whole = NameCounts()
        async for note in journal.shelf.notes():
            for row in msgpack.unpackb(note):
                whole.add(*row)
        return whole
