"""Cancels the tasks that workers have taken from Redis and not yet acknowledged."""

import json
from collections.abc import AsyncIterator
from contextlib import suppress

from queuescope.api.features.operations.still_held import held_from
from queuescope.api.web.context import Context
from queuescope.shared.base.resources import load_queries, load_script
from queuescope.shared.brokers.redis.broker import RedisBroker
from queuescope.shared.brokers.redis.unacked import CHUNK_BYTES, READ_FIELDS
from queuescope.shared.protocol.entries import Selector
from queuescope.shared.protocol.messages import UNREADABLE
from queuescope.shared.protocol.rewriting import expired, past_expiry
from queuescope.shared.runs.writes import request_cancels
from queuescope.shared.workers.revokes import send_revokes

_TAGS_PER_CALL = 500
_REPLACE_HELD = load_script(__file__, "replace_held")

QUERIES = load_queries(__file__, "cancels")


async def expire_held(
    context: Context,
    broker: RedisBroker,
    selector: Selector,
    expiry: str,
    queue: str | None = None,
    *,
    revoke: bool = True,
) -> set[str]:
    """Returns the ids that it rewrote.

    The worker's own copy is stopped by a revoke. The stored copy, which returns to the queue when that worker
    stops, gets the expiry.
    """
    rewritten: set[str] = set()
    async for task_ids, changes in _plan_expiries(context, broker, selector, expiry, queue):
        if revoke:
            # First, because a repeat after a crash skips what is rewritten.
            await request_cancels(context.database, task_ids)
            await send_revokes(broker, task_ids)
        replaced = await broker.link.run(_REPLACE_HELD, _keys(broker), changes)
        rewritten.update(task_id for task_id, done in zip(task_ids, replaced, strict=True) if done)
    return rewritten


async def find_held(context: Context, broker: RedisBroker, selector: Selector, queue: str) -> set[str]:
    """The ids that `expire_held` would rewrite."""
    batches = _plan_expiries(context, broker, selector, past_expiry("preview"), queue)
    return {task_id async for task_ids, _ in batches for task_id in task_ids}


async def _plan_expiries(
    context: Context, broker: RedisBroker, selector: Selector, expiry: str, queue: str | None
) -> AsyncIterator[tuple[list[str], list[bytes | str]]]:
    """Batches of ids, with the arguments for `replace_held.lua`."""
    held = await held_from(context, broker, queue)
    tags = [tag for tag, header in held.items() if selector.admits(header.task_id, header.task_name)]
    position = 0
    while batch := tags[position : position + _TAGS_PER_CALL]:
        values = await broker.link.run(READ_FIELDS, _keys(broker), [CHUNK_BYTES, *batch])
        position += len(values)
        task_ids, changes = [], []
        for tag, value in zip(batch, values, strict=False):
            if value and (changed := _expire_value(value, selector, expiry)):
                task_ids.append(held[tag].task_id)
                changes += [tag, value, changed]
        if changes:
            yield task_ids, changes


def _keys(broker: RedisBroker) -> list[str]:
    return [broker.layout.key(broker.layout.unacked_key)]


def _expire_value(value: bytes, selector: Selector, expiry: str) -> str | None:
    with suppress(*UNREADABLE):
        envelope, *routing = json.loads(value)
        raw = json.dumps(envelope).encode()
        if selector.select([raw]) and (changed := expired(raw, expiry)) and changed != raw:
            return json.dumps([json.loads(changed), *routing])
    return None
