"""Telling workers which tasks are cancelled, at a pace that leaves them time for their tasks."""

import asyncio
import time
from collections.abc import Collection, Sequence

from queuescope.shared.brokers.base import Broker
from queuescope.shared.brokers.ports.capability import require
from queuescope.shared.brokers.ports.control import REPLY_SECONDS, Command

# A worker forgets the oldest beyond this many.
REMEMBERED_REVOKES = 50_000
_FIRST_BATCH, _SMALLEST_BATCH, _LARGEST_BATCH = 25, 5, 500
# From Celery 5.6 a worker calls its result backend for each id, and meanwhile starts no task.
_STALL_SECONDS = 0.2
_PATIENCE_SECONDS = 5.0


async def send_revokes(
    broker: Broker,
    task_ids: Sequence[str],
    *,
    terminate: bool = False,
    workers: Collection[str] | None = None,
) -> None:
    """Each batch waits until the workers have answered the one before, and have had a rest."""
    control = require(broker.control)
    position, size = 0, _FIRST_BATCH
    awaited: Collection[str] | None = None
    while batch := task_ids[position : position + size]:
        position += len(batch)
        arguments = {"task_id": list(batch), "terminate": terminate, "signal": "SIGTERM"}
        command = Command("revoke", arguments, workers, lasting=True, awaited=awaited)
        if position == len(task_ids):
            await control.tell(command)
            return
        began = time.monotonic()
        replies = await control.ask(command, REPLY_SECONDS if awaited is None else _PATIENCE_SECONDS)
        if awaited is None:
            # The first wait is for whoever may be there, so it says nothing of their speed.
            awaited = set(replies.by_worker)
            continue
        seconds = max(time.monotonic() - began, 0.001)
        awaited = set(replies.by_worker)
        size = max(min(int(size * _STALL_SECONDS / seconds), 2 * size, _LARGEST_BATCH), _SMALLEST_BATCH)
        # Workers that do not answer, or whose answers cannot be read, get a fixed pace.
        await asyncio.sleep(min(seconds, _STALL_SECONDS) / 2 if awaited else _STALL_SECONDS)
