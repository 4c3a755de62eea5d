"""The publish capability on Redis."""

import json
import uuid
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass

from queuescope.shared.base.resources import load_script
from queuescope.shared.brokers.ports.publish import Outgoing, Refused, Sender
from queuescope.shared.brokers.redis.keys import RedisKeys
from queuescope.shared.brokers.redis.layout import RedisLayout
from queuescope.shared.brokers.redis.results import UnknownScriptResult
from queuescope.shared.protocol.composing import priority_of

_PUBLISH = load_script(__file__, "publish")
# An attempt that stalled with a batch in hand must still find it sent. Until then the receipt has no expiry,
# since the volatile-* policies would evict it first.
_RECEIPT_SECONDS = 86_400


class RedisPublish:
    def __init__(self, keys: RedisKeys) -> None:
        self._keys = keys

    async def send_one(self, message: Outgoing) -> None:
        async with self._keys.link.attempt() as client:
            await client.lpush(*_entry(self._keys.layout, message))

    def open_sender(self, operation_id: str) -> AbstractAsyncContextManager[Sender]:
        return nullcontext(_Sender(self._keys, self._receipt(operation_id)))

    async def clean_up(self, operation_id: str) -> None:
        async with self._keys.link.attempt() as client:
            await client.expire(self._receipt(operation_id), _RECEIPT_SECONDS)

    async def drop_receipts(self, operation_ids: Collection[str]) -> None:
        if operation_ids:
            async with self._keys.link.attempt() as client:
                await client.delete(*map(self._receipt, operation_ids))

    def _receipt(self, operation_id: str) -> str:
        return self._keys.layout.key(f"queuescope.sent.{operation_id}")


@dataclass(frozen=True)
class _Sender:
    keys: RedisKeys
    receipt: str

    async def send(self, number: int, messages: Sequence[Outgoing]) -> None:
        lists: dict[str, list[str]] = defaultdict(list)
        for message in messages:
            key, entry = _entry(self.keys.layout, message)
            lists[key].append(entry)
        arguments = [each for entries in lists.values() for each in (str(len(entries)), *entries)]
        result = await self.keys.link.run(_PUBLISH, [self.receipt, *lists], [number, *arguments])
        if result == b"WRONGTYPE":
            raise Refused("A Redis key with a queue's name is not a list.")
        if result not in (0, 1):
            raise UnknownScriptResult(result)


def _entry(layout: RedisLayout, message: Outgoing) -> tuple[str, str]:
    queue, envelope = message
    # Every worker reads a queue's first list, whatever its options are.
    is_known = layout.knows("sep") and layout.knows("priority_steps")
    key = layout.list_key(queue, layout.step_for(priority_of(envelope)) if is_known else 0)
    delivery = {"delivery_info": {"exchange": "", "routing_key": queue}, "delivery_tag": str(uuid.uuid4())}
    return key, json.dumps(envelope | {"properties": envelope["properties"] | delivery})
