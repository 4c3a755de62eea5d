"""Telling workers which tasks are cancelled."""

from collections.abc import Collection, Sequence

from queuescope.shared.brokers.base import Broker
from queuescope.shared.brokers.ports.capability import require
from queuescope.shared.brokers.ports.control import Command

# A worker forgets the oldest beyond this many.
REMEMBERED_REVOKES = 50_000
_IDS_PER_BROADCAST = 100


async def send_revokes(
    broker: Broker,
    task_ids: Sequence[str],
    *,
    terminate: bool = False,
    workers: Collection[str] | None = None,
) -> None:
    for first in range(0, len(task_ids), _IDS_PER_BROADCAST):
        batch = task_ids[first : first + _IDS_PER_BROADCAST]
        await require(broker.control).tell(
            Command("revoke", {"task_id": batch, "terminate": terminate, "signal": "SIGTERM"}, workers)
        )
