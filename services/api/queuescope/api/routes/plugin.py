"""What only a worker with the plugin can do."""

from queuescope.api.features.held.run_now import Hurried, run_now
from queuescope.api.features.workers.give_back import give_back
from queuescope.api.web.context import Call
from queuescope.api.web.endpoints import Endpoints
from queuescope.api.web.roles import Role
from queuescope.shared.workers.plugin import GivenBack

routes = Endpoints()


@routes.post("/api/workers/{name}/give-back", role=Role.OPERATOR)
async def give_tasks_back(call: Call, name: str) -> GivenBack:
    """The worker returns the tasks that wait for a slot, and takes no more until one is free."""
    return await give_back(call, name)


@routes.post("/api/tasks/{task_id}/run-now", role=Role.OPERATOR)
async def run_task_now(call: Call, task_id: str) -> Hurried:
    """Ends a task's wait for its ETA, once. It then runs as soon as its worker has a free slot."""
    return await run_now(call, task_id)
