"""Puts the routes together, behind sign-in, error handling and the security headers."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import cache
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from queuescope.api import pages, routes
from queuescope.api.features.access.callers import identify_caller
from queuescope.api.pages.sign_in import render_failure
from queuescope.api.routes import reference
from queuescope.api.web.assets import serve_asset
from queuescope.api.web.context import Call, Context
from queuescope.api.web.endpoints import PATH_PARAMETER, Endpoint, find_endpoints
from queuescope.api.web.failures import MAX_BODY_BYTES, Failure, describe_failure
from queuescope.api.web.openapi import build_document
from queuescope.shared.base.database import somebody_waiting
from queuescope.shared.base.errors import Unavailable
from queuescope.shared.base.service import database_problem, probe_routes

ENDPOINTS: Sequence[Endpoint] = [*find_endpoints(routes), *find_endpoints(pages)]

# Answers a failure outside the JSON API: with an error page, or a redirect to sign-in.
PageFailureRenderer = Callable[[Call, web.Request, Failure], Awaitable[web.StreamResponse]]

_CALL = web.RequestKey("call", Call)
_STARTING = "Queuescope is waiting for its database, migrating it, or checking that the broker is its own."
_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; font-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    # With `no-referrer`, browsers would post our own forms with `Origin: null`.
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


def create_app(
    context: Context,
    started: asyncio.Event,
    endpoints: Sequence[Endpoint] = ENDPOINTS,
    render_page_failure: PageFailureRenderer = render_failure,
) -> web.Application:
    """Until `started` is set, only the probes and static files answer."""

    async def readiness() -> str | None:
        return await database_problem(context.database) if started.is_set() else _STARTING

    document: Callable[[], dict[str, Any]] = cache(
        lambda: build_document(endpoints, context.settings.url_prefix)
    )
    app = web.Application(
        client_max_size=MAX_BODY_BYTES, middlewares=[_answering_failures(context, render_page_failure)]
    )
    app[reference.DOCUMENT] = document
    app.on_response_prepare.append(_add_security_headers)

    definitions = [*probe_routes(readiness), web.get("/static/{name:.+}", serve_asset)]
    # The first match wins, so a fixed segment goes before a parameter in the same place.
    for endpoint in sorted(endpoints, key=lambda each: ["{" in part for part in each.path.split("/")]):
        # aiohttp's own pattern for a parameter leaves out braces.
        pattern = PATH_PARAMETER.sub(r"{\1:[^/]+}", endpoint.path)
        definitions.append(web.route(endpoint.method, pattern, _handler(endpoint, context, started)))
    # Some proxies strip the prefix and some pass it on.
    for prefix in dict.fromkeys((context.settings.url_prefix, "")):
        for route in definitions:
            for path in (prefix + "/", prefix) if prefix and route.path == "/" else (prefix + route.path,):
                app.add_routes([web.route(route.method, path, route.handler)])
    return app


def _handler(endpoint: Endpoint, context: Context, started: asyncio.Event) -> Handler:
    async def handle(request: web.Request) -> web.StreamResponse:
        if not started.is_set():
            raise Unavailable(_STARTING)
        call = request[_CALL] = await identify_caller(context, request)
        if endpoint.role:
            call.require(endpoint.role)
        return await endpoint.respond(call, request)

    return handle


def _answering_failures(context: Context, render_page_failure: PageFailureRenderer) -> Middleware:
    for_programs = tuple(path for bare in ("/api/", "/metrics/") for path in (bare, context.link(bare)))

    @web.middleware
    async def middleware(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            with somebody_waiting():
                return await handler(request)
        except web.HTTPRedirection:
            raise
        except Exception as error:
            call = request.get(_CALL) or Call(context)
            failure = describe_failure(error, request, signed_in=call.role is not None)
            if not f"{request.path}/".startswith(for_programs):
                return await render_page_failure(call, request, failure)
            return failure.as_json()

    return middleware


async def _add_security_headers(_request: web.Request, response: web.StreamResponse) -> None:
    for name, value in _SECURITY_HEADERS.items():
        response.headers.setdefault(name, value)
    response.headers["Server"] = "Queuescope"
