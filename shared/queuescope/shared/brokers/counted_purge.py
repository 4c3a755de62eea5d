"""A broker's own purge, which says only how many messages it removed."""

from collections.abc import Awaitable, Callable

from queuescope.shared.base.clock import now
from queuescope.shared.base.errors import BrokerUnavailable, Conflict, NotFound
from queuescope.shared.brokers.base import Broker
from queuescope.shared.brokers.ports.journal import Journal

PURGE_SECONDS = 8
_UNSURE = "It is unknown whether the broker removed the messages, so no run was marked."


async def existing_depth(broker: Broker, queue: str) -> int:
    depth = (await broker.depths([queue]))[queue]
    if depth.exists is False:
        raise NotFound(f"The queue {queue!r} does not exist on the broker.")
    if depth.ready is None:
        raise Conflict(depth.reason)
    return depth.ready


async def purge_by_count(journal: Journal, remove_all: Callable[[str], Awaitable[int]]) -> None:
    """It cannot be repeated, because it would take later messages too."""
    began_at = now()
    if journal.attempt > 1:
        await journal.give_up(f"The purge was interrupted. {_UNSURE}")
        return
    try:
        removed = await remove_all(journal.queue)
    except (BrokerUnavailable, NotFound) as error:
        await journal.give_up(f"{error} {_UNSURE}")
        return
    await journal.store_count(removed, began_at)
