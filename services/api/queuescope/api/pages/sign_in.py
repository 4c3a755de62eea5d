"""Signing in and out, and the page for a request that failed."""

import re

from aiohttp import web

from queuescope.api.features.access import sessions, single_sign_on
from queuescope.api.features.access.single_sign_on import ProviderAnswer
from queuescope.api.pages.frame import Pages, link, redirect, render
from queuescope.api.web.context import Call
from queuescope.api.web.failures import Failure, describe_failure
from queuescope.api.web.inputs import Input
from queuescope.api.web.roles import Role
from queuescope.shared.base.errors import Forbidden, InvalidInput, NotSignedIn, Throttled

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
    except (Forbidden, InvalidInput, NotSignedIn, Throttled) as error:
        return _try_again(call, request, error, query.next, form.username)
    return response


@routes.get("/login/sso", role=None)
async def leave_for_provider(call: Call, request: web.Request, query: Destination) -> web.Response:
    return await single_sign_on.leave_for_provider(call.context, request, query.next)


@routes.get("/login/callback", role=None)
async def return_from_provider(call: Call, request: web.Request, query: ProviderAnswer) -> web.Response:
    response = redirect("")
    try:
        path = await single_sign_on.return_from_provider(call.context, request, query, response)
    except (Forbidden, NotSignedIn) as error:
        return _try_again(call, request, error)
    response.headers["Location"] = _own_link(call, path)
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


def _try_again(
    call: Call, request: web.Request, error: Exception, next_path: str = "/", username: str = ""
) -> web.Response:
    response = render(Call(call.context), "sign_in", next=next_path, username=username, error=str(error))
    response.set_status(describe_failure(error, request, signed_in=False).status)
    return response


def _own_link(call: Call, path: str) -> str:
    return link(call, path if _OWN_PATH.fullmatch(path) else "/")


def _go_on(call: Call, destination: Destination) -> web.Response:
    return redirect(_own_link(call, destination.next))
