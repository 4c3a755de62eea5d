"""Taking a message from a RabbitMQ queue, and reading what it says."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import pybase64
from aiormq.abc import AbstractChannel, DeliveredMessage
from pamqp.commands import Basic

from queuescope.shared.brokers.address import BrokerAddress
from queuescope.shared.brokers.rabbitmq.link import RabbitLink
from queuescope.shared.brokers.rabbitmq.names import wire_name
from queuescope.shared.protocol.entries import Identity, unreadable
from queuescope.shared.protocol.messages import read_task_header

BATCH_SECONDS = 30


@asynccontextmanager
async def operation_link(address: BrokerAddress) -> AsyncIterator[RabbitLink]:
    """Its own connection: a read that times out drops the shared one, and an alarm blocks a publishing one."""
    link = RabbitLink(address, "operation")
    try:
        yield link
    finally:
        await link.close()


async def take_message(channel: AbstractChannel, queue: str) -> DeliveredMessage | None:
    """It returns to the queue when the channel closes, unless it is acknowledged."""
    message = await channel.basic_get(wire_name(queue))
    return message if isinstance(message.delivery, Basic.GetOk) else None


def as_envelope(message: DeliveredMessage) -> dict[str, Any]:
    """In the form that kombu uses on Redis, so that one reader serves both."""
    properties = message.header.properties
    return {
        "body": pybase64.b64encode_as_string(message.body),
        "content-type": properties.content_type,
        "headers": properties.headers,
        "properties": {"body_encoding": "base64", "priority": properties.priority},
    }


def identify_message(message: DeliveredMessage) -> Identity:
    header = read_task_header(as_envelope(message))
    return (header.task_id, header.task_name) if header else unreadable(message.body)
