"""Remote control over Redis. Everything that it writes expires, even if this process is killed."""

import asyncio
import time
import uuid
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

import orjson
import pybase64

from queuescope.shared.base.errors import BrokerUnavailable
from queuescope.shared.brokers.ports.control import (
    INSIST_SECONDS,
    REPLY_SECONDS,
    Command,
    Control,
    Encoded,
    Replies,
    starting_exchange,
)
from queuescope.shared.brokers.redis.fanout import hear_fanout
from queuescope.shared.brokers.redis.keys import RedisKeys
from queuescope.shared.brokers.redis.layout import RedisLayout, split_binding
from queuescope.shared.protocol.messages import UNREADABLE, decode_envelope_body, load_json
from queuescope.shared.protocol.routing import new_inbox_name

_KEY_SECONDS = 30


class RedisControl(Control):
    def __init__(self, keys: RedisKeys, namespace: str) -> None:
        self._keys = keys
        self._link = keys.link
        self._namespace = namespace
        self._mailbox = f"{namespace}.pidbox"
        # A binding on Celery's own reply exchange could not expire, and a wrong one would break other callers.
        self._reply_exchange = new_inbox_name()

    async def hear_starting_workers(self, hear: Callable[[bytes], None]) -> None:
        await hear_fanout(self._keys, starting_exchange(self._namespace), hear)

    async def tell(self, command: Command) -> None:
        await self._publish(command)

    async def _publish(self, command: Command, **reply_fields: Any) -> int:
        """Returns how many connections heard it."""
        listeners = 0
        for spoken in self.in_dialect(command):
            envelope = self._envelope(spoken.encode(**reply_fields))
            async with self._link.attempt() as client:
                channels = self._keys.fanout_channels(self._mailbox)
                listeners = sum([await client.publish(channel, envelope) for channel in channels])
        return listeners

    def _envelope(self, encoded: Encoded) -> bytes:
        return orjson.dumps(
            {
                "body": pybase64.b64encode_as_string(encoded.body),
                "content-encoding": encoded.content_encoding,
                "content-type": encoded.content_type,
                "headers": {"clock": 1, "expires": 0},
                "properties": {
                    "body_encoding": "base64",
                    "delivery_info": {"exchange": self._mailbox, "routing_key": ""},
                    "delivery_mode": 1,
                    "delivery_tag": str(uuid.uuid4()),
                    "priority": 0,
                },
            }
        )

    async def ask_each(
        self, commands: Sequence[Command], timeout_seconds: float = REPLY_SECONDS
    ) -> list[Replies]:
        answers = [Replies() for _ in commands]
        if all(command.addresses_nobody for command in commands):
            return answers
        async with self._inbox(timeout_seconds) as (inbox, reply_to):
            for ticket, (command, replies) in enumerate(zip(commands, answers, strict=True)):
                replies.listeners = await self._publish(command, ticket=str(ticket), reply_to=reply_to)
            await self._collect(inbox, commands, answers, timeout_seconds)
        return answers

    async def insist(self, command: Command, timeout_seconds: float) -> Replies:
        replies, ends = Replies(), time.monotonic() + timeout_seconds
        async with self._inbox(timeout_seconds) as (inbox, reply_to):
            while not (replies.by_worker or replies.unreadable) and time.monotonic() < ends:
                await self._publish(command, ticket="0", reply_to=reply_to)
                await self._collect(inbox, [command], [replies], INSIST_SECONDS)
        return replies

    @asynccontextmanager
    async def _inbox(self, timeout_seconds: float) -> AsyncIterator[tuple[str, dict[str, str]]]:
        """Yields a list's key, and the address at which workers reply into it."""
        layout, name = self._keys.layout, new_inbox_name()
        inbox, table = layout.key(name), layout.binding_key(self._reply_exchange)
        members = await self._bindings_for(layout, name)
        seconds = _KEY_SECONDS + int(timeout_seconds)
        async with self._link.attempt() as client, client.pipeline() as pipeline:
            # The placeholder keeps the list, and so its expiry, alive. The list outlives its binding.
            pipeline.rpush(inbox, b"").expire(inbox, 2 * seconds)
            await pipeline.sadd(table, *members).expire(table, seconds).execute()
        try:
            yield inbox, {"exchange": self._reply_exchange, "routing_key": name}
        finally:
            # Both keys expire anyway, so a slow Redis must not cost the answers.
            with suppress(BrokerUnavailable):
                async with self._link.attempt(1) as client, client.pipeline(transaction=False) as pipeline:
                    # A worker that has just read the binding may still push, so the list expires instead of going.
                    await pipeline.srem(table, *members).ltrim(inbox, -1, -1).expire(inbox, 1).execute()

    async def _bindings_for(self, layout: RedisLayout, name: str) -> list[str]:
        """One binding for each separator in use, each of which splits in three under all of them."""
        async with self._link.attempt() as client:
            mailboxes = await client.srandmember(layout.binding_key(self._mailbox), 500)
        parsed = (split_binding(member.decode(errors="replace"), [layout.sep]) for member in mailboxes)
        seps = {each[0] for each in parsed if each} or {layout.sep}
        return [sep.join([name, "x".join(other * 2 for other in seps - {sep}), name]) for sep in seps]

    async def _collect(
        self, inbox: str, commands: Sequence[Command], answers: list[Replies], timeout_seconds: float
    ) -> None:
        ends, pause, seen = time.monotonic() + timeout_seconds, 0.02, 0
        while not all(map(Replies.complete_for, answers, commands)) and (left := ends - time.monotonic()) > 0:
            await asyncio.sleep(min(pause, left))
            pause = min(pause * 2, 0.25)
            async with self._link.attempt() as client:
                arrived = await client.lrange(inbox, 0, -2 - seen)
            seen += len(arrived)
            for raw in arrived:
                with suppress(*UNREADABLE):
                    envelope = load_json(raw)
                    replies = answers[int(envelope["headers"]["ticket"])]
                    try:
                        replies.add(decode_envelope_body(envelope), len(raw))
                    except UNREADABLE:
                        replies.unreadable += 1
