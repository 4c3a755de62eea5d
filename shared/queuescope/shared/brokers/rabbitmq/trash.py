"""Puts messages from the trash back into a RabbitMQ queue.

A message leaves the trash only once RabbitMQ has confirmed it, so a crash can repeat a batch and never
loses one.
"""

import asyncio

from aiormq.exceptions import AMQPChannelError, DeliveryError

from queuescope.shared.base.errors import Conflict
from queuescope.shared.brokers.base import Broker
from queuescope.shared.brokers.counted_purge import existing_depth
from queuescope.shared.brokers.ports.journal import Chunk, Journal
from queuescope.shared.brokers.ports.purge import FOREIGN_TRASH
from queuescope.shared.brokers.rabbitmq.deliveries import BATCH_SECONDS, operation_link
from queuescope.shared.brokers.rabbitmq.link import RabbitLink
from queuescope.shared.brokers.rabbitmq.names import wire_name
from queuescope.shared.brokers.rabbitmq.records import unpack_record


class RabbitTrash:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker

    async def check_restorable(self, queue: str, list_keys: list[str]) -> None:
        if list_keys:
            raise Conflict(FOREIGN_TRASH)
        await existing_depth(self._broker, queue)

    async def restore(self, journal: Journal) -> None:
        async with operation_link(self._broker.address) as link:
            for number in await journal.trash_numbers():
                if not journal.error:
                    await _restore_chunk(link, journal, await journal.trash_chunk(number))


async def _restore_chunk(link: RabbitLink, journal: Journal, chunk: Chunk) -> None:
    async with link.channel(BATCH_SECONDS) as wrapper:
        channel = await wrapper.get_underlay_channel()
        try:
            # An alarm blocks this message, which goes nowhere. A blocked batch would arrive once for each try.
            await channel.basic_publish(b"", routing_key="")
            outcomes = await asyncio.gather(
                *(
                    channel.basic_publish(body, routing_key=journal.queue, properties=properties)
                    for properties, body in map(unpack_record, chunk.messages)
                ),
                return_exceptions=True,
            )
            for outcome in outcomes:
                if isinstance(outcome, BaseException):
                    raise outcome
            # RabbitMQ also confirms what it drops for want of a queue.
            await channel.queue_declare(wire_name(journal.queue), passive=True)
        except (AMQPChannelError, DeliveryError) as refusal:
            await journal.give_up(
                f"RabbitMQ refused the messages ({type(refusal).__name__}): the queue is full or gone, or the "
                "user may not publish. The rest stay in the trash; another undo may repeat part of one batch."
            )
            return
    await journal.note_restored(chunk)
