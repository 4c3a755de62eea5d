"""The list of queues, and one queue with its messages."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from functools import partial
from typing import Annotated, Literal

from aiohttp import web
from pydantic import Field

from queuescope.api.features.browsing.looking import list_messages, take_census
from queuescope.api.features.browsing.models import MessagePage, MessageQuery
from queuescope.api.features.doctor.diagnosis import read_diagnosis
from queuescope.api.features.health.broker import broker_health
from queuescope.api.features.operations.models import Operation, OperationQuery
from queuescope.api.features.operations.reports import list_operations
from queuescope.api.features.queues.history import read_depth_history
from queuescope.api.pages.charts import Chart, depth_chart
from queuescope.api.pages.frame import Pages, render
from queuescope.api.pages.sparklines import read_sparklines
from queuescope.api.web.context import Call
from queuescope.api.web.inputs import Input
from queuescope.api.web.readings import Reading, Value, outdate_page_reading, page_reading
from queuescope.api.web.windows import Hours, Window
from queuescope.shared.base.clock import now
from queuescope.shared.base.errors import NotFound, QueuescopeError
from queuescope.shared.queues.listing import QueueState
from queuescope.shared.queues.pauses import count_let_through
from queuescope.shared.runs.ingest_status import read_ingest_status

routes = Pages()

# A census and a search each read the whole queue.
_SCAN_AGE_SECONDS = 20
_ORDERS: dict[str, Callable[[QueueState], float | None]] = {
    "name": lambda _: 0,
    "depth": lambda queue: queue.depth,
    "oldest": lambda queue: queue.oldest_age_seconds,
    "wait": lambda queue: queue.wait.p95 if queue.wait else None,
}


class QueuesView(Input):
    q: str = ""
    sort: Literal["name", "depth", "oldest", "wait"] = "name"


class QueueView(MessageQuery, Window):
    name: str
    hours: Hours = 1
    limit: Annotated[int, Field(ge=1, le=1000)] = 25
    # A look that disturbs the queue happens only when asked for.
    look: bool = False


@routes.page("/")
async def queues_page(call: Call, query: QueuesView) -> web.Response:
    listing, health, diagnosis, ingest, sparklines = await asyncio.gather(
        call.context.queues.read(call.max_age_seconds),
        broker_health(call.context).get(call.max_age_seconds),
        read_diagnosis(call.context),
        read_ingest_status(call.context.database),
        read_sparklines(call),
    )
    wanted = query.q.strip().casefold()
    shown = [queue for queue in listing.queues if wanted in queue.name.casefold()]
    return render(
        call,
        "queues",
        listing=listing,
        queues=sorted(shown, key=lambda queue: -(_ORDERS[query.sort](queue) or 0)),
        has_runs=listing.recorded_queued_unassigned
        or any("runs" in queue.sources for queue in listing.queues),
        health=health,
        diagnosis=diagnosis,
        ingest=ingest,
        sparklines=sparklines,
        query=query,
    )


@routes.page("/queue")
async def queue_page(call: Call, request: web.Request, query: QueueView) -> web.Response:
    name, broker = query.name, call.context.broker
    listing = await call.context.queues.read(call.max_age_seconds)
    queue = find_queue(listing.queues, name)
    latest = next(
        iter((await list_operations(call.context, OperationQuery(queue=name, limit=1))).items), None
    )
    is_asked, disturbance = "X-Refresh" not in request.headers, broker.browse and broker.browse.disturbance
    # A refresh never looks again. The page keeps what the look showed, until an operation outdates that.
    is_look = query.look and is_asked and bool(disturbance)
    census, messages, chart, diagnosis = await asyncio.gather(
        _scan(call, latest, ("census", name), lambda: take_census(call.context, name)),
        _messages(call, latest, query, is_asked=is_asked, is_look=is_look),
        _chart(call, name, query),
        read_diagnosis(call.context),
    )
    return render(
        call,
        "queue",
        live=True,
        listing=listing,
        queue=queue,
        running=latest if latest and latest.state == "running" else None,
        census=census,
        let_through=await _let_through(call, name) if queue.paused else None,
        messages=messages,
        is_search=bool(query.task_name or query.q),
        chart=chart,
        findings=[finding for finding in diagnosis.findings if finding.queue == name],
        can_scan=bool(broker.browse and broker.browse.scanner),
        can_count=bool(broker.counting),
        can_search=bool(broker.browse),
        can_edit=bool(broker.edit),
        disturbance=disturbance,
        is_look=is_look,
        queue_version=f"{latest.operation_id} {latest.state}" if latest else "",
        keeps_empty_queues=broker.traits.keeps_empty_queues,
        reaches_workers=bool(broker.control),
        query=query,
    )


def find_queue(queues: list[QueueState], name: str) -> QueueState:
    if queue := next((each for each in queues if each.name == name), None):
        return queue
    raise NotFound(f"No queue is called {name!r}.")


async def _scan(
    call: Call, latest: Operation | None, key: Hashable, read: Callable[[], Awaitable[Value]]
) -> Reading[Value]:
    """An operation outdates the last scan, whoever began it. A scan beside it would only slow it down."""
    if latest and latest.state == "running":
        return Reading(error="The whole queue is read again once the operation has ended.")
    return await page_reading(call.context, (key, latest and latest.operation_id), read, _SCAN_AGE_SECONDS)


async def _messages(
    call: Call, latest: Operation | None, view: QueueView, *, is_asked: bool, is_look: bool
) -> Reading[MessagePage]:
    context = call.context
    wanted = MessageQuery(task_name=view.task_name, q=view.q, limit=view.limit, offset=view.offset)
    key, read = (
        ("messages", view.name, *wanted),
        partial(list_messages, context, view.name, wanted, may_disturb=is_look),
    )
    if is_look:
        return await _look(read)
    if wanted.task_name or wanted.q:
        if is_asked:
            outdate_page_reading(context, (key, latest and latest.operation_id))
        return await _scan(call, latest, key, read)
    return await page_reading(context, key, read, call.max_age_seconds)


async def _let_through(call: Call, name: str) -> int | None:
    read = partial(count_let_through, call.context.database, name)
    return (await page_reading(call.context, ("let through", name), read, call.max_age_seconds)).value


async def _look(read: Callable[[], Awaitable[MessagePage]]) -> Reading[MessagePage]:
    try:
        return Reading(await read(), taken_at=now())
    except QueuescopeError as failure:
        return Reading(error=str(failure))


async def _chart(call: Call, name: str, window: Window) -> Chart | None:
    history = await read_depth_history(call.context, name, window)
    if not history.points:
        return None
    end = now().timestamp()
    return depth_chart(
        [(point.at.timestamp(), point.depth) for point in history.points],
        (end - window.hours * 3600, end),
        max(history.bucket_seconds, call.context.settings.queue_sample_interval_seconds),
    )
