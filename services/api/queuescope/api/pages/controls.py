"""One worker's page, and the dialogs of its controls."""

from functools import partial

from aiohttp import web

from queuescope.api.features.runs.finding import RunQuery, find_runs, find_runs_by_id
from queuescope.api.features.workers import controls, details, orders
from queuescope.api.features.workers.listing import WorkerState, find_worker
from queuescope.api.pages.frame import ByName, Confirmable, Pages, ask, link, render, report
from queuescope.api.web.context import Call
from queuescope.api.web.readings import Reading, page_reading
from queuescope.api.web.roles import Role
from queuescope.shared.base.errors import Unavailable
from queuescope.shared.workers.answers import Answer

routes = Pages()

# A worker's tasks change only with a restart, so open pages seldom ask it.
_REGISTERED_SECONDS = 60


class DroppedQueue(ByName):
    queue: str


class RateForm(Confirmable):
    rate: orders.Rate | None = None


@routes.page("/worker")
async def worker_page(call: Call, query: ByName) -> web.Response:
    context = call.context
    state = await find_worker(context, query.name)
    registered = await _registered_tasks(call, state)
    taken = [*state.running_tasks, *state.reserved_tasks]
    return render(
        call,
        "worker",
        worker=await details.with_details(context, state, registered.value),
        registered=registered,
        runs=await find_runs_by_id(context, [task.task_id for task in taken]),
        recent=(await find_runs(context, RunQuery(worker=query.name, limit=10))).items,
        queues=[name for name in await context.queues.names() if name not in (state.queues or ())],
        limited={order.task_name for order in await orders.orders_in_force(context)},
    )


async def _registered_tasks(call: Call, worker: WorkerState) -> Reading[list[details.RegisteredTask]]:
    """A worker that missed the question is asked again at the next refresh."""

    async def read() -> list[details.RegisteredTask]:
        if (tasks := await details.read_registered(call.context, worker)) is None:
            raise Unavailable("It did not answer.")
        return tasks

    within = partial(page_reading, call.context, ("registered", worker.name), read)
    reading = await within(_REGISTERED_SECONDS)
    return await within(call.max_age_seconds) if reading.error else reading


@routes.post("/worker/shutdown", role=Role.ADMIN)
async def shut_down(call: Call, query: ByName, form: Confirmable) -> web.Response:
    if not form.confirmed:
        detail = "It finishes its running tasks, returns those it holds, and exits. Queuescope cannot start it again."
        return ask(
            call,
            f"Shut down {query.name}?",
            detail,
            "Shut down",
            link(call, "/worker/shutdown", name=query.name),
        )
    return _answered(call, "Shutdown", [await controls.shut_down(call, query.name)])


@routes.post("/worker/queues/add", role=Role.OPERATOR)
async def add_queue(call: Call, query: ByName, form: controls.QueueChoice) -> web.Response:
    return _answered(call, f"Adding {form.queue}", [await controls.add_queue(call, query.name, form)])


@routes.post("/worker/queues/drop", role=Role.OPERATOR)
async def drop_queue(call: Call, query: DroppedQueue, form: Confirmable) -> web.Response:
    if not form.confirmed:
        queues = call.context.queues
        others = set(queues.taken(await queues.taken_work(), query.queue).workers) - {query.name}
        alone = "" if others else " No other worker is known to consume this queue."
        detail = f"It takes no more from there until it restarts. What it holds still runs.{alone}"
        action = link(call, "/worker/queues/drop", **query.model_dump())
        return ask(call, f"Drop {query.queue} from {query.name}?", detail, "Drop queue", action)
    return _answered(
        call, f"Dropping {query.queue}", [await controls.drop_queue(call, query.name, query.queue)]
    )


@routes.post("/worker/autoscale", role=Role.OPERATOR)
async def set_bounds(call: Call, query: ByName, form: controls.Bounds) -> web.Response:
    return _answered(call, "Autoscale bounds", [await controls.set_bounds(call, query.name, form)])


@routes.post("/workers/events", role=Role.OPERATOR)
async def switch_events(call: Call, query: orders.EventSwitch) -> web.Response:
    answers = await orders.switch_events(call, query)
    if not query.enabled:
        return _answered(call, "Events are no longer kept on", answers.workers)
    note = (
        "Later workers are told too. Producers still need task_send_sent_event = True for queues and waits."
    )
    return _answered(call, "Events are kept on", answers.workers, note)


@routes.post("/rate-limit", role=Role.OPERATOR)
async def limit_rate(call: Call, query: ByName, form: RateForm) -> web.Response:
    if not form.confirmed:
        rates = {order.task_name: order.value for order in await orders.orders_in_force(call.context)}
        return render(call, "sheets/rate_limit", task_name=query.name, rate=rates.get(query.name))
    answers = await orders.limit_rate(call, query.name, orders.RateLimit(rate=form.rate))
    return _answered(call, f"Limited to {form.rate}" if form.rate else "The limit is lifted", answers.workers)


def _answered(call: Call, title: str, answers: list[Answer], note: str = "") -> web.Response:
    return report(call, "sheets/answers", title=title, answers=answers, note=note)
