"""What the ports that take a RabbitMQ queue apart have in common."""

from contextlib import suppress

from aiormq.exceptions import ChannelAccessRefused

from queuescope.shared.brokers.base import Broker
from queuescope.shared.brokers.counted_purge import existing_depth
from queuescope.shared.brokers.ports.journal import Journal
from queuescope.shared.brokers.ports.queues import Extent, KnownQueue, QueueChanger
from queuescope.shared.brokers.rabbitmq.foresight import Foresight
from queuescope.shared.brokers.rabbitmq.link import RabbitLink
from queuescope.shared.brokers.rabbitmq.steps import receipt_queue


class RabbitChanger(QueueChanger):
    def __init__(self, broker: Broker, link: RabbitLink, foresight: Foresight) -> None:
        self._broker = broker
        self._link = link
        self._foresight = foresight

    async def measure(self, queue: KnownQueue) -> Extent:
        return Extent(await existing_depth(self._broker, queue.name))

    async def foresee(self, queue: str, *, target: str | None = None, adding: int = 0) -> list[str]:
        return await self._foresight.foresee(queue, target=target, adding=adding)

    async def clean_up(self, journal: Journal) -> None:
        async with self._link.channel() as channel:
            with suppress(ChannelAccessRefused):
                await channel.queue_delete(receipt_queue(journal.id))
