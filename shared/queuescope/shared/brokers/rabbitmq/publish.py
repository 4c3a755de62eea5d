"""The publish capability on RabbitMQ. A batch and its receipt go out in one transaction."""

import json
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager, suppress
from itertools import groupby
from operator import itemgetter
from typing import Any

import pybase64
from amqp.serialization import dumps
from kombu.utils.json import loads
from pamqp.commands import Queue, Tx

from queuescope.shared.base.errors import BrokerUnavailable
from queuescope.shared.brokers.address import BrokerAddress
from queuescope.shared.brokers.ports.publish import Outgoing, Refused, Sender
from queuescope.shared.brokers.rabbitmq.records import RawMessage
from queuescope.shared.brokers.rabbitmq.steps import lock_queue, receipt_queue
from queuescope.shared.brokers.rabbitmq.wire import Wire, WireRefusal, open_wire
from queuescope.shared.protocol.composing import Envelope

_CALL_SECONDS = 10
_RECEIPTS: dict[str, Any] = {"x-queue-type": "classic", "x-expires": 30 * 24 * 3600 * 1000}
# Empty and persistent. After a restart of the broker, a task had better be found lost than run twice.
_RECEIPT: RawMessage = (b"\x10\x00\x02", b"")
# AMQP's first properties, from the highest flag: their types, in py-amqp's letters.
_PROPERTY_TYPES = "ssFooss"


class RabbitPublish:
    def __init__(self, address: BrokerAddress) -> None:
        self._address = address

    async def send_one(self, message: Outgoing) -> None:
        async with open_wire(self._address, _CALL_SECONDS) as wire:
            await wire.call(Tx.Select())
            await _commit(wire, [message])

    @asynccontextmanager
    async def open_sender(self, operation_id: str) -> AsyncIterator[Sender]:
        receipts = receipt_queue(operation_id)
        async with open_wire(self._address) as wire:
            try:
                # With the lock, an earlier attempt's connection is gone, and its count of receipts is final.
                if not await lock_queue(wire, receipts):
                    raise BrokerUnavailable("An earlier attempt is still connected to the broker.")
                declared = await wire.call(
                    Queue.Declare(queue=receipts, durable=True, arguments=dict(_RECEIPTS))
                )
            except WireRefusal as refusal:
                raise Refused(f"RabbitMQ refused the queue for its receipts: {refusal}") from None
            await wire.call(Tx.Select())
            yield _Sender(wire, receipts, declared.message_count)

    async def clean_up(self, operation_id: str) -> None:
        async with open_wire(self._address, _CALL_SECONDS) as wire:
            with suppress(WireRefusal):  # then it could not be declared either
                await wire.call(Queue.Delete(queue=receipt_queue(operation_id)))

    async def drop_receipts(self, operation_ids: Collection[str]) -> None:
        """`clean_up` leaves none."""


class _Sender:
    def __init__(self, wire: Wire, receipts: str, sent: int) -> None:
        self._wire = wire
        self._receipts = receipts
        self._sent = sent

    async def send(self, number: int, messages: Sequence[Outgoing]) -> None:
        if number < self._sent:
            return
        self._wire.publish(self._receipts, [_RECEIPT] * (number + 1 - self._sent))
        await _commit(self._wire, messages)
        self._sent = number + 1


async def _commit(wire: Wire, messages: Sequence[Outgoing]) -> None:
    for queue, group in groupby(messages, itemgetter(0)):
        wire.publish(queue, [_raw(envelope) for _, envelope in group])
    try:
        await wire.call(Tx.Commit())
    except WireRefusal as refusal:
        raise Refused(f"RabbitMQ refused a message, as it does when a queue is full: {refusal}.") from None
    if wire.returned:
        raise Refused("A queue was deleted meanwhile, so RabbitMQ returned its messages.")


def _raw(envelope: Envelope) -> RawMessage:
    properties = envelope["properties"]
    values = (
        envelope["content-type"],
        envelope["content-encoding"],
        # kombu's reader turns the marks for dates, decimals and bytes back into those.
        loads(json.dumps(envelope["headers"])),
        properties.get("delivery_mode", 2),
        properties.get("priority"),
        properties.get("correlation_id"),
        properties.get("reply_to"),
    )
    given = [place for place, value in enumerate(values) if value is not None]
    flags = sum(0x8000 >> place for place in given)
    encoded = dumps("".join(_PROPERTY_TYPES[place] for place in given), [values[place] for place in given])
    return flags.to_bytes(2) + encoded, pybase64.b64decode(envelope["body"])
