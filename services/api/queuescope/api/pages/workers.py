"""Workers, with their slots and prefetch buffers."""

from aiohttp import web

from queuescope.api.features.doctor.diagnosis import read_diagnosis
from queuescope.api.features.workers import pools
from queuescope.api.features.workers.give_back import give_back
from queuescope.api.features.workers.listing import find_worker, list_workers
from queuescope.api.features.workers.orders import orders_in_force
from queuescope.api.pages.frame import ByName, Confirmable, Pages, done, render, report
from queuescope.api.web.context import Call
from queuescope.api.web.roles import Role
from queuescope.shared.base.wording import counted

routes = Pages()


class PoolSuggestion(ByName):
    add: int = 1


class PoolForm(Confirmable):
    by: int = 1
    shrink: bool = False


@routes.page("/workers")
async def workers_page(call: Call) -> web.Response:
    workers, diagnosis = (await list_workers(call.context)).workers, await read_diagnosis(call.context)
    findings = [each for each in diagnosis.findings if each.worker]
    return render(
        call, "workers", workers=workers, findings=findings, orders=await orders_in_force(call.context)
    )


@routes.post("/workers/give-back", role=Role.OPERATOR)
async def give_tasks_back(call: Call, query: ByName, form: Confirmable) -> web.Response:
    if form.confirmed:
        return report(call, "sheets/given_back", result=await give_back(call, query.name))
    return render(call, "sheets/give_back", worker=await find_worker(call.context, query.name))


@routes.post("/workers/pool", role=Role.OPERATOR)
async def resize_pool(call: Call, query: PoolSuggestion, form: PoolForm) -> web.Response:
    if not form.confirmed:
        return render(call, "sheets/pool", worker=await find_worker(call.context, query.name), by=query.add)
    resize = pools.shrink_pool if form.shrink else pools.grow_pool
    change = await resize(call, query.name, pools.PoolRequest.parse({"by": form.by}))
    after = "an unknown number" if change.concurrency is None else change.concurrency
    return done(
        call,
        f"{change.worker} went from {counted(change.concurrency_before, 'slot')} to {after}",
        change.reason or "",
    )
