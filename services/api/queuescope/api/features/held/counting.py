"""What workers have taken from a queue, for the actions that cannot reach it."""

from collections.abc import Collection

from queuescope.api.web.context import Context
from queuescope.shared.base.clock import now
from queuescope.shared.base.errors import BrokerUnavailable
from queuescope.shared.brokers.ports.capability import require
from queuescope.shared.held.counts import count_taken
from queuescope.shared.held.departures import Departures
from queuescope.shared.held.observation import Observation
from queuescope.shared.protocol.messages import TaskHeader
from queuescope.shared.protocol.routing import Binding, Routes
from queuescope.shared.workers.holdings import look_at_workers
from queuescope.shared.workers.polls import Poll
from queuescope.shared.workers.reports import load_workers
from queuescope.shared.workers.topology import adopt_topology


async def unacked_from(context: Context, queue: str | None) -> dict[str, TaskHeader]:
    """Unacknowledged messages by tag, of one queue or of all."""
    routes = (await adopt_topology(context.database, context.broker)).routes()
    return {
        entry.tag: header
        for entry in await require(context.broker.unacked).read()
        if (header := entry.header)
        and queue in (None, routes.queue_for(header.exchange, header.routing_key, header.routing_key))
    }


async def running_ids(context: Context) -> set[str]:
    """As of the last poll. A task with late acknowledgement is unacknowledged while it runs, too."""
    return (await _last_poll(context)).running_ids


async def count_still_held(context: Context, queue: str) -> int | None:
    broker = context.broker
    if not broker.control:
        return None
    try:
        bindings = (await adopt_topology(context.database, broker)).bindings
        poll = await (
            _last_poll(context) if broker.unacked else look_at_workers(context.database, broker, bindings)
        )
        return await count_held_by(poll, context, queue, bindings)
    except BrokerUnavailable:
        return None


async def count_held_by(
    poll: Poll, context: Context, queue: str, bindings: Collection[Binding]
) -> int | None:
    """The sampler's count, on that poll and on the broker as it is now."""
    broker, began_at = context.broker, now()
    workers, departures = await load_workers(context.database), await Departures.read(context.database)
    seen = Observation(
        began_at=began_at,
        polling_since=began_at,
        poll=poll,
        workers=workers,
        depths=await broker.depths([queue]),
        unacked=await broker.unacked.read() if broker.unacked else None,
        routes=Routes(bindings),
        traits=broker.traits,
        disconnected=departures.names_disconnected(workers),
    )
    queues, others = count_taken(seen, context.settings.worker_silence_seconds)
    return queues.get(queue, others).held


async def _last_poll(context: Context) -> Poll:
    work = await context.queues.taken_work()
    replied = set(work.workers_replied if work else ())
    workers = await load_workers(context.database)
    return Poll({each.name: each.report for each in workers if each.report and each.name in replied}, 0, None)
