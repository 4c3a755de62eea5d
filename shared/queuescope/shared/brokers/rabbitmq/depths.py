"""Reads depths on RabbitMQ, where a passive declare is not quite passive.

One of a missing queue writes an error to the broker's log, and one of a queue with `x-expires` restarts its
timer. The management API says which queues those are. Without it, this remembers what each answer was.
"""

import asyncio
import re
import time
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from aio_pika.abc import AbstractConnection
from aiormq.exceptions import (
    ChannelAccessRefused,
    ChannelLockedResource,
    ChannelNotFoundEntity,
    ChannelPreconditionFailed,
)

from queuescope.shared.brokers.base import Depth, Interest
from queuescope.shared.brokers.rabbitmq.channels import open_channel
from queuescope.shared.brokers.rabbitmq.link import RabbitLink
from queuescope.shared.brokers.rabbitmq.management import Management, expires_when_unused
from queuescope.shared.brokers.rabbitmq.names import wire_name

_PARALLEL_CHANNELS = 4
_LONGEST_NAME_BYTES = 255
# How long a queue goes without a consumer before it matters whether it expires.
_UNUSED_SECONDS = 5
_FRESH_SECONDS = 10
_REMEMBERED_SECONDS = 3600
_DIFFERENCE = re.compile(r"inequivalent arg '([\w-]+)'.* but current is (?:the value )?'?(\w+)", re.DOTALL)

UNDECLARED = Depth(0, exists=False, reason="Nobody has declared this queue on RabbitMQ.")
_EXCLUSIVE = Depth(None, exists=True, reason="The queue is exclusive to another connection.")
_FORBIDDEN = Depth(None, exists=None, reason="The broker user has no permission on this queue.")
_UNCOUNTED = Depth(None, exists=True, reason="The management API has not counted this queue yet.")
_LEFT_TO_EXPIRE = Depth(
    None,
    exists=None,
    reason="The queue has no consumer and expires when unused, and reading its depth would keep it alive. "
    "Set rabbitmq_management_url to see it.",
)


@dataclass
class Memory:
    """What RabbitMQ last said about a queue, and so when it may be asked again."""

    interest: Interest
    wanted_at: float
    depth: Depth | None = None
    asked_at: float = 0
    # Since it was last asked about, a task was sent to it or a worker took it up.
    is_stirred: bool = False
    refusals: int = 0
    false_alarms: int = 0
    unused_since: float | None = None
    # None until it is known, and infinite for a queue that never expires.
    expires_seconds: float | None = None

    def want(self, interest: Interest, now: float) -> None:
        before, self.interest, self.wanted_at = self.interest, interest, now
        self.is_stirred |= interest.recorded > before.recorded or not interest.workers <= before.workers

    def is_due(self, now: float, *, patrols: bool) -> bool:
        waited = now - self.asked_at
        if self.refusals:
            is_expected = self.interest.is_named or bool(self.interest.workers)
            return (self.is_stirred and waited >= _pause_seconds(self.false_alarms)) or (
                is_expected and waited >= _pause_seconds(self.refusals)
            )
        expires = self.expires_seconds
        if self.unused_since is None or expires is None or expires == float("inf"):
            return True
        # Celery's producers and workers restart the timer themselves. Otherwise only one process checks
        # whether the queue has gone, since several would keep it alive between them.
        return (
            self.is_stirred or bool(self.interest.workers) or (patrols and waited > expires + _FRESH_SECONDS)
        )

    def note(self, depth: Depth, now: float) -> None:
        if depth.exists and depth.ready is not None:
            self.refusals = self.false_alarms = 0
        else:
            self.refusals += 1
            self.false_alarms += self.is_stirred
            self.expires_seconds = None
        self.unused_since = (self.unused_since or now) if depth.consumers == 0 else None
        self.depth, self.asked_at, self.is_stirred = depth, now, False

    def recall(self, now: float) -> Depth:
        assert self.depth
        if self.depth is UNDECLARED and now - self.asked_at > _FRESH_SECONDS:
            return replace(UNDECLARED, reason=_last_missing(self.asked_at))
        return self.depth if self.refusals or now - self.asked_at <= _FRESH_SECONDS else _LEFT_TO_EXPIRE

    def needs_expiry(self, now: float) -> bool:
        return self.expires_seconds is None and now - (self.unused_since or now) >= _UNUSED_SECONDS


def _pause_seconds(refusals: int) -> int:
    """Each pause is four times the last, so a day costs the broker's log about ten lines."""
    return 4 ** (refusals - 2) if refusals > 1 else 0


def _last_missing(asked_at: float) -> str:
    when = datetime.fromtimestamp(time.time() - time.monotonic() + asked_at, UTC)
    return (
        f"Nobody had declared this queue when RabbitMQ was last asked, at {when:%Y-%m-%d %H:%M} UTC. "
        "Set rabbitmq_management_url to notice at once when somebody does."
    )


class RabbitDepths:
    def __init__(self, link: RabbitLink, management: Management | None) -> None:
        self._link = link
        self._management = management
        self._memories: dict[str, Memory] = {}
        self._lock = asyncio.Lock()

    async def read(self, queues: Collection[str]) -> dict[str, Depth]:
        listed = await self._management.queues_if_up() if self._management else None
        return await (self._ask(queues) if listed is None else self._read_listed(queues, listed))

    async def watch(self, queues: Mapping[str, Interest], *, patrols: bool) -> dict[str, Depth]:
        listed = await self._management.queues_if_up() if self._management else None
        # Readers take turns, so that only one of them finds a queue gone.
        async with self._lock:
            if listed is not None:
                return await self._read_listed(queues, listed)
            now = time.monotonic()
            memories = self._memories = {
                name: each
                for name, each in self._memories.items()
                if now - each.wanted_at < _REMEMBERED_SECONDS
            }
            for name, interest in queues.items():
                memories.setdefault(name, Memory(interest, now)).want(interest, now)
            asked = await self._ask([name for name in queues if memories[name].is_due(now, patrols=patrols)])
            for name, depth in asked.items():
                memories[name].note(depth, now)
            for name in [name for name in asked if memories[name].needs_expiry(now)][:50]:
                async with self._link.attempt() as connection:
                    memories[name].expires_seconds = await _ask_expiry(connection, name)
            return {name: memories[name].recall(now) for name in queues}

    async def _read_listed(self, queues: Collection[str], listed: dict[str, Any]) -> dict[str, Depth]:
        depths = {}
        for name in queues:
            if (queue := listed.get(name)) is None:
                depths[name] = UNDECLARED
            elif queue.get("exclusive"):
                depths[name] = _EXCLUSIVE
            elif expires_when_unused(queue) and not queue.get("consumers"):
                ready = queue.get("messages_ready")
                depths[name] = _UNCOUNTED if ready is None else Depth(ready, exists=True, consumers=0)
        asked = await self._ask([name for name in queues if name not in depths])
        for name, depth in asked.items():
            if depth is UNDECLARED:
                listed.pop(name, None)
        return depths | asked

    async def _ask(self, queues: Collection[str]) -> dict[str, Depth]:
        depths: dict[str, Depth] = {}
        remaining = iter(queues)
        async with self._link.attempt() as connection:
            # What is remembered of a queue must not hide that the broker has stopped answering.
            if not queues:
                await (await open_channel(connection)).close()
            readers = min(_PARALLEL_CHANNELS, 1 + len(queues) // 10)
            await asyncio.gather(*(_declare_passively(connection, remaining, depths) for _ in range(readers)))
        return depths


async def _declare_passively(
    connection: AbstractConnection, names: Iterator[str], depths: dict[str, Depth]
) -> None:
    channel = None
    for name in names:
        if not name or len(name.encode()) > _LONGEST_NAME_BYTES:
            depths[name] = UNDECLARED
            continue
        channel = channel or await open_channel(connection)
        try:
            declared = await channel.queue_declare(wire_name(name), passive=True)
            depths[name] = Depth(declared.message_count, exists=True, consumers=declared.consumer_count)
            continue
        except ChannelNotFoundEntity:
            depths[name] = UNDECLARED
        except ChannelLockedResource:
            depths[name] = _EXCLUSIVE
        except ChannelAccessRefused:
            depths[name] = _FORBIDDEN
        channel = None  # the broker closed it
    if channel:
        await channel.close()


async def _ask_expiry(connection: AbstractConnection, name: str) -> float:
    """AMQP shows a queue's arguments only in its refusal to declare it with others.

    Should the queue have vanished since it was seen, the one that this makes expires in a millisecond.
    """
    flags: dict[str, Any] = {"durable": True, "auto_delete": False}
    for _ in range(len(flags) + 1):
        channel = await open_channel(connection)
        try:
            await channel.queue_declare(wire_name(name), arguments={"x-expires": 1}, **flags)
        except ChannelPreconditionFailed as refusal:
            difference = _DIFFERENCE.search(str(refusal))
            if difference and difference[1] in flags:
                flags[difference[1]] = not flags[difference[1]]
                continue
            if difference and difference[1] == "x-expires" and difference[2].isdecimal():
                return int(difference[2]) / 1000
        except (ChannelAccessRefused, ChannelLockedResource):
            pass
        else:
            await channel.close()
        break
    return float("inf")
