"""Reads the first messages of a RabbitMQ queue, once it is proven safe to put them back."""

import asyncio

from aiormq.exceptions import ChannelAccessRefused, ChannelPreconditionFailed
from pamqp.commands import Basic

from queuescope.shared.brokers.base import Broker
from queuescope.shared.brokers.ports.browse import Browse, Disturbance, Look, Waiting
from queuescope.shared.brokers.ports.capability import Unsupported
from queuescope.shared.brokers.ports.queues import KnownQueue
from queuescope.shared.brokers.rabbitmq.link import RabbitLink
from queuescope.shared.brokers.rabbitmq.management import Management
from queuescope.shared.brokers.rabbitmq.names import wire_name
from queuescope.shared.brokers.rabbitmq.records import envelope_of, identify_envelope
from queuescope.shared.protocol.entries import Selector

_MOST_MESSAGES = 20
_LOOK_SECONDS = 10
_DISTURBANCE = Disturbance(
    "Looking disturbs a RabbitMQ queue",
    f"Up to {_MOST_MESSAGES} messages are taken and put back. They are briefly unavailable, are marked "
    "redelivered, and may move.",
)
_SIDE_EFFECTS = [
    "The messages were unavailable to workers while they were read.",
    "They are now marked as redelivered.",
    "They may have moved in the queue.",
]
_ONLY_DELIVERS = Unsupported("RabbitMQ shows a message only by delivering it.")
_UNPROVEN = (
    "Only a queue proven to be classic is read, because each look counts against a quorum queue's delivery "
    "limit, which deletes tasks."
)


class RabbitBrowse(Browse):
    def __init__(self, broker: Broker, link: RabbitLink, management: Management | None) -> None:
        self._broker = broker
        self._link = link
        self._management = management
        # Two looks at once would each hide messages from the other.
        self._turn = asyncio.Lock()
        self.scanner = _ONLY_DELIVERS
        self.disturbance = _DISTURBANCE if broker.settings.queue_browser_amqp else None

    async def look(
        self, queue: KnownQueue, selector: Selector, offset: int, limit: int
    ) -> Look | Unsupported:
        if not self._broker.settings.queue_browser_amqp:
            return _ONLY_DELIVERS
        async with self._turn:
            depth = (await self._broker.depths([queue.name]))[queue.name]
            if depth.ready is None:
                return Unsupported(depth.reason or "The queue's depth is unknown.")
            if not depth.ready:
                return Look(0, approximate=True, reason=depth.reason)
            if reason := await self._reason_not_to_read(queue):
                return Unsupported(reason)
            wanted = min(offset + limit, _MOST_MESSAGES) if selector.selects_all else _MOST_MESSAGES
            matches = await self._take_and_return(queue.name, selector, wanted)
        is_cut_short = depth.ready > _MOST_MESSAGES
        return Look(
            depth.ready if selector.selects_all else len(matches),
            matches[offset:][:limit],
            approximate=True,
            reason=f"Only the first {_MOST_MESSAGES} messages are read and searched."
            if is_cut_short
            else None,
            side_effects=_SIDE_EFFECTS,
        )

    async def _take_and_return(self, queue: str, selector: Selector, count: int) -> list[Waiting]:
        matches = []
        async with self._link.channel(_LOOK_SECONDS) as wrapper:
            channel = await wrapper.get_underlay_channel()
            for position in range(count):
                message = await channel.basic_get(wire_name(queue))
                if not isinstance(message.delivery, Basic.GetOk):
                    break
                given = message.header.properties
                envelope = envelope_of(message.body, given.content_type, given.headers, given.priority)
                identity = identify_envelope(envelope, message.body)
                if selector.selects_envelope(identity, envelope):
                    matches.append(
                        Waiting.of(
                            position, identity, envelope, len(message.body), show_args=selector.show_args
                        )
                    )
            # A closing channel hands its messages back only after it has answered.
            await channel.basic_recover(requeue=True)
        return matches

    async def _reason_not_to_read(self, queue: KnownQueue) -> str | None:
        """For a queue that exists."""
        if self._management:
            kind = (await self._management.queue(queue.name) or {}).get("type", "unknown")
            return None if kind == "classic" else f"The queue's type is {kind}. {_UNPROVEN}"
        declared = {each or "classic" for each in await queue.declared_types()}
        if declared == {"classic"} and await self._broker_agrees_it_is_classic(queue.name):
            return None
        return f"{_UNPROVEN} Its workers' declarations do not prove that; set rabbitmq_management_url."

    async def _broker_agrees_it_is_classic(self, queue: str) -> bool:
        """A worker that names no type gets the virtual host's default, and its report may be old.

        Declaring a queue that exists changes nothing: RabbitMQ only compares the arguments.
        """
        async with self._link.channel() as channel:
            try:
                await channel.declare_queue(
                    wire_name(queue), durable=True, arguments={"x-queue-type": "classic"}
                )
            except ChannelPreconditionFailed as refusal:
                # Only classic queues take a maximum priority, and before 3.13 they have no stored type.
                difference = str(refusal).partition("inequivalent arg ")[2]
                return difference.startswith("'x-max-priority'") or (
                    difference.startswith("'x-queue-type'") and difference.endswith("current is none")
                )
            except ChannelAccessRefused:
                return False
        return True
