"""Workers, with their slots and prefetch buffers."""

from aiohttp import web

from queuescope.api.features.doctor.diagnosis import read_diagnosis
from queuescope.api.features.workers import pools
from queuescope.api.features.workers.listing import list_workers
from queuescope.api.pages.frame import Confirmable, Pages, done, render
from queuescope.api.web.context import Call
from queuescope.api.web.inputs import Input
from queuescope.api.web.roles import Role
from queuescope.shared.base.errors import NotFound
from queuescope.shared.base.wording import counted

routes = Pages()


class OneWorker(Input):
    name: str


class PoolForm(Confirmable):
    by: int = 1
    shrink: bool = False


@routes.page("/workers")
async def workers_page(call: Call) -> web.Response:
    workers, diagnosis = (await list_workers(call.context)).workers, await read_diagnosis(call.context)
    return render(
        call, "workers", workers=workers, findings=[each for each in diagnosis.findings if each.worker]
    )


@routes.post("/workers/pool", role=Role.OPERATOR)
async def resize_pool(call: Call, query: OneWorker, form: PoolForm) -> web.Response:
    if not form.confirmed:
        known = [worker for worker in (await list_workers(call.context)).workers if worker.name == query.name]
        if not known:
            raise NotFound(f"No worker called {query.name!r} was seen in the last hour.")
        return render(call, "sheets/pool", worker=known[0])
    resize = pools.shrink_pool if form.shrink else pools.grow_pool
    change = await resize(call, query.name, pools.PoolRequest.parse({"by": form.by}))
    after = "an unknown number" if change.concurrency is None else change.concurrency
    return done(
        call,
        f"{change.worker} went from {counted(change.concurrency_before, 'slot')} to {after}",
        change.reason or "",
    )
