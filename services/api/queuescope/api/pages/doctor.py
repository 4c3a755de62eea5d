"""The doctor's findings, and what-if."""

from aiohttp import web

from queuescope.api.features.doctor.diagnosis import read_diagnosis
from queuescope.api.features.whatif.answer import Traffic, WhatIfBody, predict_waits
from queuescope.api.features.whatif.scenarios import Multiplier, SlotCount, WorkerCount
from queuescope.api.pages.frame import Pages, render
from queuescope.api.web.context import Call

routes = Pages()


class WhatIfView(Traffic):
    queue: str | None = None
    workers: WorkerCount | None = None
    concurrency: SlotCount | None = None
    multiplier: Multiplier | None = None


@routes.page("/doctor")
async def doctor_page(call: Call) -> web.Response:
    return render(call, "doctor", diagnosis=await read_diagnosis(call.context))


@routes.page("/doctor/what-if")
async def what_if_page(call: Call, query: WhatIfView) -> web.Response:
    """Never refreshed, because a replay takes a core for seconds."""
    answer = None
    if query.queue:
        own = query.model_dump(include={"workers", "concurrency", "multiplier"}, exclude_none=True)
        scenarios = [{"name": "your_scenario", **own}] if own else []
        body = WhatIfBody.parse(
            query.model_dump(include=set(Traffic.model_fields)) | {"scenarios": scenarios}
        )
        answer = await predict_waits(call.context, query.queue, body)
    return render(call, "what_if", answer=answer, query=query, queues=await call.context.queues.names())
