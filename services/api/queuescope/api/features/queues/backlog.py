"""The work that a queue's workers still have to do, for autoscalers."""

from pydantic import BaseModel, Field

from queuescope.api.web.context import Context
from queuescope.shared.base.errors import Unavailable
from queuescope.shared.workers.topology import adopt_topology


class Backlog(BaseModel):
    ready: int
    reserved: int | None
    running: int | None
    outstanding: int
    is_lower_bound: bool = Field(description="A part is unknown, so more may be outstanding.")
    reason: str | None = Field(description="Why that part is unknown.")


async def read_backlog(context: Context, name: str) -> Backlog:
    await adopt_topology(context.database, context.broker)
    taken = context.queues.taken(await context.queues.taken_work(), name)
    depth = (await context.broker.depths([name]))[name]
    if depth.ready is None:
        raise Unavailable(f"The backlog of {name!r} is unknown. {depth.reason}")
    is_lower_bound, outstanding = None in (taken.reserved, taken.running), depth.ready + taken.at_least
    # An autoscaler that read 0 would stop the very worker that is too busy to answer.
    if is_lower_bound and not outstanding:
        raise Unavailable(f"The backlog of {name!r} is unknown. {taken.reason}")
    return Backlog(
        ready=depth.ready,
        reserved=taken.reserved,
        running=taken.running,
        outstanding=outstanding,
        is_lower_bound=is_lower_bound,
        reason=taken.reason if is_lower_bound else None,
    )
