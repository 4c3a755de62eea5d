"""The API's description of itself."""

from collections.abc import Callable
from typing import Any

from aiohttp import web

from queuescope.api.web.context import Call
from queuescope.api.web.endpoints import Endpoints
from queuescope.api.web.roles import Role

DOCUMENT: web.AppKey[Callable[[], dict[str, Any]]] = web.AppKey("document")

routes = Endpoints()


@routes.get("/api/openapi.json", role=Role.VIEWER)
async def openapi_document(call: Call, request: web.Request) -> dict[str, Any]:
    return request.app[DOCUMENT]()
