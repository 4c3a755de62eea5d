"""What Queuescope knows of a queue, for the broker's ports to ask."""

from collections.abc import Collection
from dataclasses import dataclass

from queuescope.api.web.context import Context
from queuescope.shared.base.errors import InvalidInput
from queuescope.shared.brokers.ports.queues import KnownQueue
from queuescope.shared.workers.reports import load_workers
from queuescope.shared.workers.topology import adopt_topology

# PostgreSQL indexes no more than about 2,700 bytes.
_LONGEST_NAME_BYTES = 2_000


def check_name_length(name: str) -> None:
    """For a queue that is to be changed, and so to be recorded."""
    if (size := len(name.encode(errors="replace"))) > _LONGEST_NAME_BYTES:
        raise InvalidInput(
            f"The queue's name takes {size:,} bytes, over the limit of {_LONGEST_NAME_BYTES:,}."
        )


async def known_queue(context: Context, name: str) -> KnownQueue:
    await adopt_topology(context.database, context.broker)
    return _RecordedQueue(context, name)


@dataclass(frozen=True)
class _RecordedQueue:
    context: Context
    name: str

    async def all_names(self) -> Collection[str]:
        return await self.context.queues.names()

    async def declared_types(self) -> set[str | None]:
        return {
            each.queue_type
            for worker in await load_workers(self.context.database)
            for each in (worker.report and worker.report.queues) or ()
            if each.name == self.name and not each.temporary
        }
