"""What RabbitMQ will refuse or disturb in an operation, found out before the operation is confirmed."""

import asyncio

from aiormq.exceptions import ChannelAccessRefused

from queuescope.shared.base.errors import Conflict
from queuescope.shared.brokers.address import BrokerAddress
from queuescope.shared.brokers.rabbitmq.deliveries import count_ready
from queuescope.shared.brokers.rabbitmq.link import RabbitLink
from queuescope.shared.brokers.rabbitmq.management import Management
from queuescope.shared.brokers.rabbitmq.queue_rules import QueueRules, read_rules
from queuescope.shared.brokers.rabbitmq.wire import NOT_FOUND, Wire, WireRefusal, open_wire

_ASKING_SECONDS = 10
_BLOCKED_SECONDS = 4

_ROTATES = (
    "RabbitMQ cannot change a message in place, so the whole queue passes through Queuescope's database and "
    "comes back in order. Meanwhile its depth dips, workers may run later messages first, and new messages "
    "may get ahead. If the API stops, the messages that are out wait until it runs again."
)
_TAKES_NEW = (
    "RabbitMQ cannot tell old messages from new. With priorities, or with workers and producers both busy, "
    "the purge may take some that are sent after it begins. Undo brings those back too."
)
_TTL = "The queue's message TTL starts again for each message that comes back."
_QUORUM = (
    "If the API is stopped halfway, one batch returns to this quorum queue. That counts as a delivery, so a "
    "message that is at the queue's delivery limit would be dropped."
)
_POLICY = (
    "Without rabbitmq_management_url, {queue!r} may have a length limit that Queuescope cannot see, as from a "
    "policy. If these messages exceed one, RabbitMQ drops the oldest."
)


def refused(error: Exception) -> str:
    return f"RabbitMQ refused: {error}." if isinstance(error, WireRefusal) else str(error)


def check_room(queue: str, rules: QueueRules, messages: int, body_bytes: int = 0) -> None:
    """For a queue that would hold that much."""
    for total, limit, unit in (
        (messages, rules.most_messages, "messages"),
        (body_bytes, rules.most_bytes, "bytes"),
    ):
        if limit is not None and total > limit:
            raise Conflict(f"The queue {queue!r} would hold {total:,} {unit}, over its limit of {limit:,}.")


def check_target(queue: str, rules: QueueRules) -> None:
    if rules.most_bytes is not None:
        raise Conflict(
            f"The queue {queue!r} is limited in bytes, and RabbitMQ does not say how many are left."
        )


class Foresight:
    def __init__(self, publishing_link: RabbitLink, management: Management | None) -> None:
        self.address: BrokerAddress = publishing_link.address
        self.user: str = self.address.endpoints[0].userid or "guest"
        self._publishing_link = publishing_link
        self._management = management

    async def foresee(
        self, queue: str, *, sends: bool = True, target: str | None = None, adding: int = 0
    ) -> list[str]:
        """`adding` messages go to the target or, without one, to the queue itself."""
        if sends and (reason := await self.reason_not_to_send()):
            raise Conflict(reason)
        async with open_wire(self.address, _ASKING_SECONDS) as wire:
            try:
                rules = receiving = await self.rules(wire, queue)
                if target:
                    check_target(target, receiving := await read_rules(wire, self._management, target))
                if adding:
                    check_room(target or queue, receiving, await count_ready(wire, target or queue) + adding)
            except WireRefusal as refusal:
                raise Conflict(refused(refusal)) from None
        warnings = {
            _ROTATES: sends,
            _TAKES_NEW: not sends,
            _TTL: sends and rules.has_ttl,
            _QUORUM: rules.kind == "quorum",
            _POLICY.format(queue=target or queue): (target or adding) and not receiving.is_complete,
        }
        return [warning for warning, holds in warnings.items() if holds]

    async def rules(self, wire: Wire, queue: str, *, must_exist: bool = True) -> QueueRules:
        """Raises if messages cannot be taken from the queue."""
        try:
            rules = await read_rules(wire, self._management, queue)
        except WireRefusal as refusal:
            if must_exist or refusal.code != NOT_FOUND:
                raise
            return QueueRules()
        if rules.kind == "stream":
            raise Conflict(f"The queue {queue!r} is a stream, from which no message can be taken.")
        if rules.kind == "quorum" and rules.has_single_consumer:
            raise Conflict(f"The quorum queue {queue!r} delivers only to its single active consumer.")
        return rules

    async def rules_of_target(self, wire: Wire, queue: str) -> QueueRules:
        return await read_rules(wire, self._management, queue)

    async def reason_not_to_send(self) -> str | None:
        """Asked with a message that goes nowhere, on the connection that an alarm blocks anyway."""
        async with self._publishing_link.attempt(None) as connection:
            try:
                async with asyncio.timeout(_BLOCKED_SECONDS):
                    channel = await (await connection.channel()).get_underlay_channel()
                    await channel.basic_publish(b"", routing_key="")
                    await channel.close()
            except TimeoutError:
                return (
                    "RabbitMQ takes no messages now, as during a memory or disk alarm, so none could be put "
                    "back. A purge still works."
                )
            except ChannelAccessRefused:
                return "RabbitMQ refused: the broker user may not publish through amq.default."
        return None
