"""One worker, and the commands that workers take."""

from queuescope.api.features.workers import controls, details, orders, sending
from queuescope.api.features.workers.details import WorkerDetails
from queuescope.api.features.workers.listing import find_worker
from queuescope.api.features.workers.orders import Answers, OrderList
from queuescope.api.web.context import Call
from queuescope.api.web.endpoints import Endpoints
from queuescope.api.web.roles import Role
from queuescope.shared.workers.answers import Answer

routes = Endpoints()


@routes.get("/api/workers/{name}", role=Role.VIEWER)
async def read_worker(call: Call, name: str) -> WorkerDetails:
    """Asks the worker for its registered tasks. The rest is as of the last poll."""
    worker = await find_worker(call.context, name)
    return await details.with_details(
        call.context, worker, await details.read_registered(call.context, worker)
    )


@routes.post("/api/workers/{name}/shutdown", role=Role.ADMIN)
async def shut_down(call: Call, name: str) -> Answer:
    """A warm shutdown: running tasks finish, and held ones go back to the broker."""
    return await controls.shut_down(call, name)


@routes.post("/api/workers/{name}/queues", role=Role.OPERATOR)
async def add_queue(call: Call, name: str, body: controls.QueueChoice) -> Answer:
    """Lasts until the worker restarts. A worker discards the tasks that it does not know."""
    return await controls.add_queue(call, name, body)


@routes.delete("/api/workers/{name}/queues/{queue}", role=Role.OPERATOR)
async def drop_queue(call: Call, name: str, queue: str) -> Answer:
    """Lasts until the worker restarts. What it holds still runs."""
    return await controls.drop_queue(call, name, queue)


@routes.post("/api/workers/{name}/autoscale", role=Role.OPERATOR)
async def set_bounds(call: Call, name: str, body: controls.Bounds) -> Answer:
    """Lasts until the worker restarts."""
    return await controls.set_bounds(call, name, body)


@routes.post("/api/workers/events", role=Role.OPERATOR)
async def switch_events(call: Call, body: orders.EventSwitch) -> Answers:
    """Turns task events on in every worker, and in those that start later."""
    return await orders.switch_events(call, body)


@routes.post("/api/task-types/{name}/rate-limit", role=Role.OPERATOR)
async def limit_rate(call: Call, name: str, body: orders.RateLimit) -> Answers:
    """Holds for later workers too, until it is lifted. Each worker then has its own limit again."""
    return await orders.limit_rate(call, name, body)


@routes.get("/api/standing-orders", role=Role.VIEWER)
async def list_orders(call: Call) -> OrderList:
    """The rate limits in force, and whether events are kept on."""
    return OrderList(items=await orders.orders_in_force(call.context))


@routes.post("/api/task-types/{name}/send", role=Role.ADMIN)
async def send_task(call: Call, name: str, body: sending.SendTask) -> sending.Sent:
    """Sends a task that a worker has registered, with arguments in JSON."""
    return await sending.send_task(call, name, body)
