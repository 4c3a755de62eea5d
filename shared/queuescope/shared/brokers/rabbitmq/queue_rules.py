"""The type and the limits of a RabbitMQ queue, as far as they can be found out."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pamqp.commands import Queue

from queuescope.shared.base.errors import BrokerUnavailable
from queuescope.shared.brokers.rabbitmq.deliveries import count_ready
from queuescope.shared.brokers.rabbitmq.management import Management
from queuescope.shared.brokers.rabbitmq.names import wire_name
from queuescope.shared.brokers.rabbitmq.wire import Wire, WireRefusal

_DIFFERENCE = re.compile(
    r"inequivalent arg '([\w-]+)'.* but current is (?:the value )?'(.*?)'(?: of type '(\w+)')?$", re.DOTALL
)


@dataclass(frozen=True)
class QueueRules:
    kind: str | None = None
    most_messages: int | None = None
    most_bytes: int | None = None
    delivery_limit: int | None = None
    has_ttl: bool = False
    has_single_consumer: bool = False
    is_auto_deleted: bool = False
    # Only the management API shows the limits that a policy sets.
    is_complete: bool = False

    @property
    def may_consume(self) -> bool:
        """Whether a consumer is sure to get messages, and to leave the queue standing when it goes."""
        return self.kind is not None and not (self.has_single_consumer or self.is_auto_deleted)


async def read_rules(wire: Wire, management: Management | None, queue: str) -> QueueRules:
    """Raises a WireRefusal if the queue does not exist."""
    await count_ready(wire, queue)
    with suppress(BrokerUnavailable):
        described = await management.queue(queue) if management else None
        # A new queue's policy shows only with its first statistics.
        if described and "effective_policy_definition" in described:
            arguments = described["arguments"] | {
                "x-queue-type": described["type"],
                "auto_delete": described["auto_delete"],
            }
            return _rules(arguments, described["effective_policy_definition"] or {}, is_complete=True)
    return _rules(await _declared_arguments(wire, queue), {}, is_complete=False)


async def _declared_arguments(wire: Wire, queue: str) -> dict[str, Any]:
    """Declaring a queue that exists changes nothing, and each refusal names one argument with its value."""
    flags: dict[str, Any] = {"durable": True, "auto_delete": False}
    arguments: dict[str, Any] = {}
    while True:
        try:
            await wire.call(Queue.Declare(queue=wire_name(queue), arguments=arguments, **flags))
            return {"x-queue-type": "classic"} | arguments | flags
        except WireRefusal as refusal:
            difference = _DIFFERENCE.search(str(refusal))
        if not difference:
            return arguments | flags
        name, text, kind = difference.groups()
        value: Any = text
        if kind != "longstr":
            value = (
                int(text) if re.fullmatch(r"-?\d+", text) else {"true": True, "false": False}.get(text, text)
            )
        known = flags if name in flags else arguments
        if known.get(name) == value:
            return arguments | flags
        known[name] = value


def _rules(arguments: dict[str, Any], policy: dict[str, Any], *, is_complete: bool) -> QueueRules:
    def lowest(name: str) -> int | None:
        given = (arguments.get(f"x-{name}"), policy.get(name))
        return min((each for each in given if isinstance(each, int)), default=None)

    return QueueRules(
        kind=arguments.get("x-queue-type"),
        most_messages=lowest("max-length"),
        most_bytes=lowest("max-length-bytes"),
        delivery_limit=lowest("delivery-limit"),
        has_ttl=lowest("message-ttl") is not None,
        has_single_consumer=bool(arguments.get("x-single-active-consumer")),
        is_auto_deleted=bool(arguments["auto_delete"]),
        is_complete=is_complete,
    )
