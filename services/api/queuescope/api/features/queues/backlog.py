"""The work that a queue's workers still have to do, for autoscalers."""

from pydantic import BaseModel

from queuescope.api.web.context import Context
from queuescope.shared.base.errors import Unavailable
from queuescope.shared.workers.topology import adopt_topology


class Backlog(BaseModel):
    ready: int
    reserved: int
    running: int
    outstanding: int


async def read_backlog(context: Context, name: str) -> Backlog:
    await adopt_topology(context.database, context.broker)
    taken = context.queues.taken(await context.queues.taken_work(), name)
    depth = (await context.broker.depths([name]))[name]
    if depth.ready is None or taken.reserved is None or taken.running is None:
        reason = depth.reason if depth.ready is None else taken.reason
        raise Unavailable(f"The backlog of {name!r} is unknown. {reason}")
    outstanding = depth.ready + taken.reserved + taken.running
    return Backlog(ready=depth.ready, reserved=taken.reserved, running=taken.running, outstanding=outstanding)
