"""Metrics for Prometheus."""

from collections.abc import AsyncIterator

from aiohttp import web

from queuescope.api.features.metrics.exposition import CONTENT_TYPE
from queuescope.api.features.metrics.scrape import scrape
from queuescope.api.web.context import Call
from queuescope.api.web.endpoints import Endpoints
from queuescope.api.web.roles import Role

routes = Endpoints()


@routes.get("/metrics", role=Role.VIEWER)
async def read_metrics(call: Call) -> web.Response:
    """Prometheus's text format. A figure that is unknown has no series."""
    pieces = await scrape(call.context).get()

    async def stream() -> AsyncIterator[bytes]:
        for piece in pieces:
            yield piece

    return web.Response(body=stream(), headers={"Content-Type": CONTENT_TYPE})
