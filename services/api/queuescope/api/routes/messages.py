"""The messages that wait in a queue: looking at them, and acting on them."""

from queuescope.api.features.browsing import looking
from queuescope.api.features.browsing.models import Census, MessagePage, MessageQuery
from queuescope.api.features.operations import requests
from queuescope.api.features.operations.models import Action, BulkAction, Move, Operation, Preview, Removal
from queuescope.api.web.context import Call
from queuescope.api.web.endpoints import Endpoints
from queuescope.api.web.roles import Role

routes = Endpoints()


@routes.get("/api/queues/{name}/messages", role=Role.VIEWER)
async def list_messages(call: Call, name: str, query: MessageQuery) -> MessagePage:
    """Next to run first. A filter searches the whole queue. On RabbitMQ both come from recorded runs."""
    return await looking.list_messages(call.context, name, query)


@routes.get("/api/queues/{name}/census", role=Role.VIEWER)
async def read_census(call: Call, name: str) -> Census:
    """The whole queue, counted by task name."""
    return await looking.take_census(call.context, name)


@routes.post("/api/queues/{name}/census", role=Role.OPERATOR)
async def take_exact_census(call: Call, name: str, body: Preview) -> Operation:
    """On RabbitMQ, counts exactly by taking every message and putting it back. A dry run says what that disturbs."""
    return await requests.count_exactly(call, name, body)


@routes.delete("/api/queues/{name}/messages/{task_id}", role=Role.ADMIN)
async def delete_message(call: Call, name: str, task_id: str, body: Removal) -> Operation:
    """Moves one waiting message to the trash. Answers 409 if a worker has taken it."""
    action = BulkAction.parse({"action": Action.DELETE, "task_ids": [task_id], **dict(body)})
    return await requests.act_on_one(call, name, action)


@routes.post("/api/queues/{name}/messages/{task_id}/move", role=Role.ADMIN)
async def move_message(call: Call, name: str, task_id: str, body: Move) -> Operation:
    """Moves one waiting message to the end of another queue. Answers 409 if a worker has taken it."""
    action = BulkAction.parse({"action": Action.MOVE, "task_ids": [task_id], **dict(body)})
    return await requests.act_on_one(call, name, action)


@routes.post("/api/queues/{name}/messages/bulk", role=Role.OPERATOR)
async def act_on_messages(call: Call, name: str, body: BulkAction) -> Operation:
    """Deletes, moves or cancels every waiting message that matches. Only an admin may delete or move."""
    return await requests.act_on_matching(call, name, body)


@routes.post("/api/queues/{name}/purge", role=Role.ADMIN)
async def purge_queue(call: Call, name: str, body: Removal) -> Operation:
    """Moves the queue's ready messages to the trash. What workers hold is left."""
    return await requests.purge(call, name, body)
