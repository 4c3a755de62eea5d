"""Sending a registered task."""

import uuid

from aiohttp import web

from queuescope.api.features.workers.sending import SendTask, send_task
from queuescope.api.pages.frame import ByName, Confirmable, Pages, render, report
from queuescope.api.web.context import Call
from queuescope.api.web.roles import Role

routes = Pages()


class SendForm(Confirmable):
    args: str | None = None
    kwargs: str | None = None
    queue: str | None = None
    task_id: str | None = None


@routes.post("/send-task", role=Role.ADMIN)
async def send(call: Call, query: ByName, form: SendForm) -> web.Response:
    if not form.confirmed:
        queues = sorted(await call.context.queues.names())
        return render(call, "sheets/send_task", name=query.name, queues=queues, task_id=str(uuid.uuid4()))
    given = {
        name: text for name, text in form.model_dump(exclude={"confirmed"}).items() if text and text.strip()
    }
    return report(call, "sheets/task_sent", sent=await send_task(call, query.name, SendTask.parse(given)))
