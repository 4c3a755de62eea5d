"""Purges a RabbitMQ queue, into the trash or for good."""

from queuescope.shared.brokers.base import Broker
from queuescope.shared.brokers.counted_purge import PURGE_SECONDS, purge_by_count
from queuescope.shared.brokers.ports.journal import Journal
from queuescope.shared.brokers.ports.purge import Purge
from queuescope.shared.brokers.rabbitmq.changer import RabbitChanger
from queuescope.shared.brokers.rabbitmq.foresight import Foresight
from queuescope.shared.brokers.rabbitmq.link import RabbitLink
from queuescope.shared.brokers.rabbitmq.names import wire_name
from queuescope.shared.brokers.rabbitmq.records import identify, unpack_record
from queuescope.shared.brokers.rabbitmq.rotation import rotating
from queuescope.shared.brokers.rabbitmq.trash import RabbitTrash


class RabbitPurge(RabbitChanger, Purge):
    def __init__(self, broker: Broker, link: RabbitLink, foresight: Foresight) -> None:
        super().__init__(broker, link, foresight)
        self.trash = RabbitTrash(broker, foresight)

    async def foresee(self, queue: str, *, target: str | None = None, adding: int = 0) -> list[str]:
        # Only an undo adds messages, and a purge sends none.
        return await self._foresight.foresee(queue, sends=adding > 0, adding=adding)

    async def empty(self, journal: Journal) -> None:
        if journal.permanent:
            await purge_by_count(journal, self._remove_all)
            return
        async with rotating(self._foresight, journal, sends=False) as rotation:
            if rotation:
                await rotation.take_old()
                journal.note_queue_changed()
                async for number, records in rotation.parcels():
                    identities = [identify(unpack_record(record)) for record in records]
                    await rotation.finish_parcel(number, identities, records)

    async def _remove_all(self, queue: str) -> int:
        async with self._link.channel(PURGE_SECONDS) as wrapper:
            channel = await wrapper.get_underlay_channel()
            return (await channel.queue_purge(wire_name(queue))).message_count or 0
