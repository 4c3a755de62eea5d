"""The API's description of itself."""

from collections.abc import Sequence
from typing import Any

from aiohttp import web

from queuescope.api.web.assets import asset_link
from queuescope.api.web.context import Call
from queuescope.api.web.endpoints import Endpoint, Endpoints
from queuescope.api.web.openapi import build_document
from queuescope.api.web.roles import Role

ENDPOINTS: web.AppKey[Sequence[Endpoint]] = web.AppKey("endpoints")

routes = Endpoints()


@routes.get("/api/openapi.json", role=Role.VIEWER)
async def openapi_document(call: Call, request: web.Request) -> dict[str, Any]:
    return build_document(request.app[ENDPOINTS], call.context.settings.url_prefix)


@routes.get("/docs", role=Role.VIEWER)
async def reference_page(call: Call) -> web.Response:
    page = f"""<!doctype html>
<html lang="en">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Queuescope API</title>
<link rel="icon" href="data:,">
<link rel="stylesheet" href="{asset_link(call.context, "vendor/swagger-ui/swagger-ui.css")}">
<script src="{asset_link(call.context, "theme.js")}"></script>
<nav class="swagger-ui"><div class="wrapper info">
<a href="{call.context.link("/")}">← Back to the dashboard</a>
</div></nav>
<main id="reference" data-url="{call.context.link("/api/openapi.json")}"></main>
<script src="{asset_link(call.context, "vendor/swagger-ui/swagger-ui-bundle.js")}"></script>
<script src="{asset_link(call.context, "api-reference.js")}"></script>
</html>"""
    return web.Response(text=page, content_type="text/html")
