"""One worker, with the tasks that it knows."""

from contextlib import suppress

from pydantic import BaseModel, Field

from queuescope.api.features.workers.listing import WorkerState
from queuescope.api.web.context import Context
from queuescope.shared.base.errors import BrokerUnavailable
from queuescope.shared.workers.answers import ask_registered
from queuescope.shared.workers.reports import load_workers
from queuescope.shared.workers.topology import adopt_topology


class RegisteredTask(BaseModel):
    task_name: str
    rate_limit: str | None


class WorkerDetails(WorkerState):
    pid: int | None
    uptime_seconds: int | None
    autoscale_max: int | None
    registered: list[RegisteredTask] | None = Field(description="Null when it did not answer.")


async def read_registered(context: Context, worker: WorkerState) -> list[RegisteredTask] | None:
    if worker.online and (control := context.broker.control):
        await adopt_topology(context.database, context.broker)
        with suppress(BrokerUnavailable, KeyError):
            tasks = (await ask_registered(control, [worker.name]))[worker.name]
            return [RegisteredTask(task_name=name, rate_limit=rate) for name, rate in sorted(tasks.items())]
    return None


async def with_details(
    context: Context, worker: WorkerState, registered: list[RegisteredTask] | None
) -> WorkerDetails:
    report = next(
        (each.report for each in await load_workers(context.database) if each.name == worker.name), None
    )
    process = {name: getattr(report, name, None) for name in ("pid", "uptime_seconds", "autoscale_max")}
    return WorkerDetails(**dict(worker), **process, registered=registered)
