"""Purges a RabbitMQ queue into the trash, and puts it back.

RabbitMQ cannot commit together with PostgreSQL. A message is acknowledged only once it is stored, and leaves
the trash only once it is confirmed, so a crash can repeat a batch and never loses one.
"""

import asyncio
import calendar
from collections import Counter
from datetime import datetime
from typing import Any

import amqp
import msgpack
from aiormq.abc import AbstractChannel, DeliveredMessage
from aiormq.exceptions import AMQPChannelError, DeliveryError
from pamqp.commands import Basic

from queuescope.api.features.browsing.rabbitmq_queues import identify_message, take_message
from queuescope.api.features.operations.journal import Job, unpack_messages
from queuescope.shared.base.masking import describe_error
from queuescope.shared.brokers.base import CHUNK_BYTES
from queuescope.shared.brokers.rabbitmq.link import RabbitLink
from queuescope.shared.protocol.entries import Identity

_BATCH_MESSAGES = 500
_BATCH_SECONDS = 30
# Each interruption returns a batch to the queue, and a quorum queue drops a message on its 21st return.
_MOST_PURGE_ATTEMPTS = 5


class RabbitWork:
    def __init__(self, job: Job) -> None:
        self._job = job
        # Its own connection: a read that times out drops the shared one, and an alarm blocks a publishing one.
        self._link = RabbitLink(job.context.broker.address, "operation")
        self._last_depth = job.total if job.attempt == 1 else None
        self._repeats: Counter[bytes] = Counter()

    async def run(self) -> None:
        job = self._job
        try:
            if job.kind == "undo":
                for number in await job.trash_numbers():
                    if not job.error:
                        await self._restore(number)
                return
            if job.attempt > _MOST_PURGE_ATTEMPTS:
                await job.give_up("The purge was interrupted too often. The rest of the messages still wait.")
            elif last := await job.last_chunk():
                # Stored, and perhaps not acknowledged.
                self._repeats.update(unpack_messages(last))
            elif job.attempt > 1:
                await job.give_up("The purge was interrupted before it removed anything. Ask for it again.")
            while not job.error and await self._purge_batch():
                pass
        finally:
            await self._link.close()

    async def _purge_batch(self) -> bool:
        """Whether there may be more."""
        job = self._job
        async with self._link.channel(_BATCH_SECONDS) as wrapper:
            channel = await wrapper.get_underlay_channel()
            try:
                identities, records, last_tag, passed, has_more = await self._take_batch(channel)
            except AMQPChannelError as refusal:
                await job.give_up(f"RabbitMQ refused to hand over messages: {describe_error(refusal)}.")
                return False
            job.scanned += passed
            if records:
                await job.store(0, identities, records)
            if last_tag:
                await channel.basic_ack(last_tag, multiple=True)
        return has_more

    async def _take_batch(
        self, channel: AbstractChannel
    ) -> tuple[list[Identity], list[bytes], int, int, bool]:
        """One at a time, since a consumer's prefetch cannot be bounded in bytes, nor stop at a given message."""
        job = self._job
        identities: list[Identity] = []
        records: list[bytes] = []
        last_tag = size = passed = 0
        while len(records) < _BATCH_MESSAGES and size < CHUNK_BYTES:
            due = job.total - job.scanned - passed
            message = await take_message(channel, job.queue) if due > 0 or self._repeats else None
            if not message:
                return identities, records, last_tag, passed, False
            record = _record(message)
            # A depth that fell by more than this message shows that workers took some of those that were due.
            depth = message.message_count or 0
            overtaken = max(self._last_depth - 1 - depth, 0) if self._last_depth is not None else 0
            self._last_depth = depth
            if message.redelivered and self._repeats[record] > 0:
                self._repeats[record] -= 1
            elif due <= overtaken:
                return identities, records, last_tag, passed, False
            else:
                self._repeats.clear()
                passed, size = passed + 1 + overtaken, size + len(record)
                identities.append(identify_message(message))
                records.append(record)
            last_tag = message.delivery_tag or 0
        return identities, records, last_tag, passed, True

    async def _restore(self, number: int) -> None:
        job = self._job
        chunk = await job.trash_chunk(number)
        async with self._link.channel(_BATCH_SECONDS) as wrapper:
            channel = await wrapper.get_underlay_channel()
            try:
                # An alarm blocks this message, which goes nowhere. A blocked batch would arrive once for each try.
                await channel.basic_publish(b"", routing_key="")
                outcomes = await asyncio.gather(
                    *(
                        channel.basic_publish(body, routing_key=job.queue, properties=_Encoded(properties))
                        for properties, body in map(msgpack.unpackb, unpack_messages(chunk))
                    ),
                    return_exceptions=True,
                )
                for outcome in outcomes:
                    if isinstance(outcome, BaseException):
                        raise outcome
                # RabbitMQ also confirms what it drops for want of a queue.
                await channel.queue_declare(job.queue, passive=True)
            except (AMQPChannelError, DeliveryError) as refusal:
                await job.give_up(
                    f"RabbitMQ refused the messages ({type(refusal).__name__}): the queue is full or gone, or the "
                    "user may not publish. The rest stay in the trash; another undo may repeat part of one batch."
                )
                return
        await job.note_restored(number, chunk)


class _Encoded(Basic.Properties):
    """Sends properties as py-amqp encoded them. pamqp would round floats in headers, and add a message id."""

    def __init__(self, encoded: bytes) -> None:
        super().__init__()
        self._encoded = encoded

    def marshal(self) -> bytes:
        return self._encoded


def _record(message: DeliveredMessage) -> bytes:
    properties: dict[str, Any] = {name: value for name, value in message.header.properties if value != ""}
    headers = properties.pop("headers") or {}
    # A quorum queue adds its count of deliveries.
    properties["application_headers"] = _encodable(
        {k: v for k, v in headers.items() if k != "x-delivery-count"}
    )
    properties["type"] = properties.pop("message_type", None)
    if isinstance(sent_at := properties.get("timestamp"), datetime):
        properties["timestamp"] = calendar.timegm(sent_at.utctimetuple())
    return bytes(msgpack.packb([amqp.Message(**properties)._serialize_properties(), message.body]))


def _encodable(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _encodable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_encodable(item) for item in value]
    return bytes(value) if isinstance(value, bytearray) else value
