"""Taking messages from a RabbitMQ queue, and proving that it is safe to put them back."""

from typing import Any

import pybase64
from aiormq.abc import AbstractChannel, DeliveredMessage
from aiormq.exceptions import ChannelAccessRefused, ChannelPreconditionFailed
from pamqp.commands import Basic

from queuescope.api.web.context import Context
from queuescope.shared.brokers.rabbitmq.broker import RabbitBroker
from queuescope.shared.protocol.entries import Identity, unreadable
from queuescope.shared.protocol.messages import read_task_header
from queuescope.shared.workers.reports import load_workers

_UNPROVEN = (
    "Only a queue proven to be classic is read, because each look counts against a quorum queue's delivery "
    "limit, which deletes tasks."
)


async def take_message(channel: AbstractChannel, queue: str) -> DeliveredMessage | None:
    """It returns to the queue when the channel closes, unless it is acknowledged."""
    message = await channel.basic_get(queue)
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


async def reason_not_to_read(context: Context, broker: RabbitBroker, queue: str) -> str | None:
    """For a queue that exists."""
    if broker.management:
        kind = (await broker.management.queue(queue) or {}).get("type", "unknown")
        return None if kind == "classic" else f"The queue's type is {kind}. {_UNPROVEN}"
    declared = {
        each.queue_type or "classic"
        for worker in await load_workers(context.database)
        for each in (worker.report and worker.report.queues) or ()
        if each.name == queue and not each.temporary
    }
    if declared == {"classic"} and await _broker_agrees_it_is_classic(broker, queue):
        return None
    return f"{_UNPROVEN} Its workers' declarations do not prove that; set rabbitmq_management_url."


async def _broker_agrees_it_is_classic(broker: RabbitBroker, queue: str) -> bool:
    """A worker that names no type gets the virtual host's default, and its report may be old.

    Declaring a queue that exists changes nothing: RabbitMQ only compares the arguments.
    """
    async with broker.link.channel() as channel:
        try:
            await channel.declare_queue(queue, durable=True, arguments={"x-queue-type": "classic"})
        except ChannelPreconditionFailed as refusal:
            # Only classic queues take a maximum priority, and before 3.13 they have no stored type.
            difference = str(refusal).partition("inequivalent arg ")[2]
            return difference.startswith("'x-max-priority'") or (
                difference.startswith("'x-queue-type'") and difference.endswith("current is none")
            )
        except ChannelAccessRefused:
            return False
    return True
