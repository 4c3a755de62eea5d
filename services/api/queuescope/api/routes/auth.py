from aiohttp import web

from queuescope.api.features.access import sessions
from queuescope.api.web.context import Call
from queuescope.api.web.endpoints import Endpoints
from queuescope.api.web.outputs import Output
from queuescope.api.web.roles import Role

routes = Endpoints()


class Caller(Output):
    username: str
    role: Role
    environment: str | None


@routes.post("/api/auth/login", role=None, answers=Caller)
async def sign_in(call: Call, request: web.Request, body: sessions.Credentials) -> web.Response:
    """Sets the session cookie."""
    response = web.Response(content_type="application/json")
    signed_in = await sessions.sign_in(call.context, body, request, response)
    response.text = (await whoami(signed_in)).model_dump_json()
    return response


@routes.post("/api/auth/logout", role=Role.VIEWER, answers=type(None))
async def sign_out(call: Call, request: web.Request) -> web.Response:
    response = web.Response(status=204)
    await sessions.sign_out(call, request, response)
    return response


@routes.post("/api/auth/password", role=Role.VIEWER)
async def change_own_password(call: Call, body: sessions.PasswordChange) -> None:
    """Ends the caller's other sessions."""
    await sessions.change_own_password(call, body)


@routes.get("/api/whoami", role=Role.VIEWER)
async def whoami(call: Call) -> Caller:
    return Caller(username=call.username, role=call.role, environment=call.context.settings.environment)
