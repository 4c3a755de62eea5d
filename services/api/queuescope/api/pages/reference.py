"""The API reference."""

from aiohttp import web

from queuescope.api.pages.frame import Pages, render
from queuescope.api.web.context import Call
from queuescope.api.web.roles import Role

routes = Pages()


@routes.get("/docs", role=Role.VIEWER)
async def reference_page(call: Call) -> web.Response:
    return render(call, "reference")
