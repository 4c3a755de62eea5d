"""Has a worker with the plugin return the tasks that wait for its slots."""

from queuescope.api.features.audit.log import record_audit
from queuescope.api.features.workers.asking import ask_workers
from queuescope.api.web.context import Call
from queuescope.shared.base.errors import Conflict, NotFound
from queuescope.shared.brokers.ports.capability import require
from queuescope.shared.workers import plugin
from queuescope.shared.workers.plugin import GivenBack
from queuescope.shared.workers.reports import load_workers


async def give_back(call: Call, name: str) -> GivenBack:
    database, broker = call.context.database, call.context.broker
    reports = (await ask_workers(call.context)).reports
    if name not in reports or reports[name].pid is None:
        known = {worker.name: worker.report for worker in await load_workers(database)}
        if name not in known:
            raise NotFound(f"No worker is called {name!r}.")
        last = known[name]
        reason = last and plugin.why_unable(name, last, "give_back")
        raise Conflict(reason or f"{name} did not answer, so it keeps its tasks.")
    if reason := plugin.why_unable(name, reports[name], "give_back"):
        raise Conflict(reason)
    answer = (await plugin.give_back(require(broker.control), reports, [name]))[name]
    if isinstance(answer, Conflict):
        raise answer
    await record_audit(
        database, call.username, "give_back", name, answer.model_dump(exclude={"worker", "task_ids"})
    )
    return answer
