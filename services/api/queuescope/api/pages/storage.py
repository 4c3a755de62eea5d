"""The size of the history."""

from aiohttp import web

from queuescope.api.pages.frame import Pages, render
from queuescope.api.web.context import Call
from queuescope.shared.runs.size import read_history_size

routes = Pages()


@routes.page("/storage")
async def storage_page(call: Call) -> web.Response:
    return render(
        call, "storage", stored=await read_history_size(call.context.settings, call.context.database)
    )
