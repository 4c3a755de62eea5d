"""Signing in and out, and the page for a request that failed."""

import re

from aiohttp import web

from queuescope.api.features.access import sessions
from queuescope.api.pages.frame import Pages, link, redirect, render
from queuescope.api.web.context import Call
from queuescope.api.web.failures import Failure, describe_failure
from queuescope.api.web.inputs import Input
from queuescope.api.web.roles import Role
from queuescope.shared.base.errors import InvalidInput, NotSignedIn, Throttled

routes = Pages()

# A browser reads "//host" and "/\host" as another site.
_OWN_PATH = re.compile(r"/(?!/)[!-\[\]-~]*")


class Destination(Input):
    next: str = "/"


class SignInForm(Input):
    username: str = ""
    password: str = ""


@routes.get("/login", role=None)
async def sign_in_page(call: Call, query: Destination) -> web.Response:
    if call.role:
        return _go_on(call, query)
    return render(call, "sign_in", next=query.next, username="", error=None)


@routes.post("/login", role=None)
async def sign_in(call: Call, request: web.Request, query: Destination, form: SignInForm) -> web.Response:
    response = _go_on(call, query)
    try:
        await sessions.sign_in(call.context, sessions.Credentials.parse(form.model_dump()), request, response)
    except (InvalidInput, NotSignedIn, Throttled) as error:
        response = render(
            Call(call.context), "sign_in", next=query.next, username=form.username, error=str(error)
        )
        response.set_status(describe_failure(error, request, signed_in=False).status)
    return response


@routes.post("/logout", role=Role.VIEWER)
async def sign_out(call: Call, request: web.Request) -> web.Response:
    response = redirect(link(call, "/login"))
    await sessions.sign_out(call, request, response)
    return response


async def render_failure(call: Call, request: web.Request, failure: Failure) -> web.Response:
    has_token = request.headers.get("Authorization", "").lower().startswith("bearer")
    if failure.status == 401 and not has_token:
        path = request.rel_url.raw_path_qs
        prefix = call.context.settings.url_prefix
        path = path.removeprefix(prefix) if path == prefix or path.startswith(f"{prefix}/") else path
        is_deep_link = request.method == "GET" and path not in ("", "/")
        return redirect(link(call, "/login", next=path if is_deep_link else None))
    response = render(call, "failure", failure=failure)
    response.set_status(failure.status)
    response.headers.update(failure.headers)
    return response


def _go_on(call: Call, destination: Destination) -> web.Response:
    return redirect(link(call, destination.next if _OWN_PATH.fullmatch(destination.next) else "/"))
