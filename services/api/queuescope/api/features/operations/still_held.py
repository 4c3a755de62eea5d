"""What a purge cannot reach: the queue's messages that workers hold and have not started."""

from queuescope.api.web.context import Context
from queuescope.shared.base.errors import BrokerUnavailable
from queuescope.shared.brokers.redis.broker import RedisBroker
from queuescope.shared.protocol.messages import TaskHeader
from queuescope.shared.workers.polls import poll_workers
from queuescope.shared.workers.reports import load_workers
from queuescope.shared.workers.topology import adopt_topology

_RECENT_SECONDS = 3600


async def held_from(context: Context, broker: RedisBroker, queue: str | None) -> dict[str, TaskHeader]:
    """Unacknowledged messages by tag, of one queue or of all."""
    routes = (await adopt_topology(context.database, broker)).routes()
    return {
        entry.tag: header
        for entry in await broker.unacked()
        if (header := entry.header)
        and queue in (None, routes.queue_for(header.exchange, header.routing_key, header.routing_key))
    }


async def running_ids(context: Context) -> set[str]:
    """As of the last poll. A task with late acknowledgement is unacknowledged while it runs, too."""
    workers = await load_workers(context.database, _RECENT_SECONDS)
    return {task.task_id for each in workers if each.report for task in each.report.running or ()}


async def count_still_held(context: Context, queue: str) -> int | None:
    broker = context.broker
    try:
        if isinstance(broker, RedisBroker):
            running = await running_ids(context)
            held = await held_from(context, broker, queue)
            return sum(header.task_id not in running for header in held.values())
        reports = list((await poll_workers(broker)).reports.values())
        consumers = (await broker.depths([queue]))[queue].consumers
    except BrokerUnavailable:
        return None
    if consumers is None or consumers > sum(queue in report.queue_names for report in reports):
        return None
    if any(report.reserved is None or report.delayed is None for report in reports):
        return None
    return sum(task.queue == queue for r in reports for task in (*(r.reserved or ()), *(r.delayed or ())))
