"""Redis's own record of each removal, and of how much of it is back.

A receipt is written in the script that changes the queue. When Redis restarts from a snapshot or fails over,
the two therefore go back together, and the receipt differs from the journal by exactly what Redis has lost.
"""

import time
from collections.abc import Collection, Mapping

import msgpack

from queuescope.shared.base.resources import load_script
from queuescope.shared.brokers.redis.fence import FENCE, Fence
from queuescope.shared.brokers.redis.keys import RedisKeys

# Without an expiry, since the volatile-* policies would evict them first. Later operations prune them.
RECEIPT_KEYS = ("queuescope.receipts", "queuescope.receipts.order")
_MARGIN_SECONDS = 7 * 86_400
_DROP_SECONDS = 60
_SEAL = FENCE + load_script(__file__, "seal")


def receipts_key(keyspace: RedisKeys) -> str:
    return keyspace.layout.key(RECEIPT_KEYS[0])


async def read_receipt(keyspace: RedisKeys, removal_id: str) -> dict[int, int] | None:
    """For each chunk, how many of its first messages are back. None if Redis does not know of the removal."""
    async with keyspace.link.attempt() as client:
        stored = await client.hget(receipts_key(keyspace), removal_id)
    return None if stored is None else dict(msgpack.unpackb(stored) if stored else ())


async def drop_receipts(keyspace: RedisKeys, removal_ids: Collection[str]) -> None:
    receipts, order = (keyspace.layout.key(name) for name in RECEIPT_KEYS)
    async with keyspace.link.attempt(_DROP_SECONDS) as client:
        if not await client.exists(receipts, order):
            return
        dropped = set(removal_ids)
        for entry in await client.lrange(order, 0, -1):
            needed_until, _, removal_id = entry.decode().partition(" ")
            if removal_id in dropped or int(needed_until) < time.time():
                dropped.add(removal_id)
                await client.lrem(order, 1, entry)
        if dropped:
            await client.hdel(receipts, *dropped)


def packed_receipt(restored: Mapping[int, int]) -> bytes:
    return msgpack.packb(list(restored.items())) if restored else b""


async def seal(fence: Fence, removal_id: str | None, chunks: int) -> int:
    """Starts the removal's receipt, if there is none. Returns how many entries the operation ever staged."""
    now, kept_seconds = int(time.time()), fence.journal.trash_seconds
    needed_until = now + int(kept_seconds) + _MARGIN_SECONDS if kept_seconds else ""
    keys = [fence.keyspace.layout.key(name) for name in RECEIPT_KEYS]
    return await fence.run_for_number(_SEAL, keys, chunks, removal_id or "", now, needed_until)
