"""Works out who sent a request."""

import hmac

from aiohttp import web

from queuescope.api.features.access.hashing import hash_secret
from queuescope.api.features.access.sessions import resume_session
from queuescope.api.features.access.tokens import ADMIN_TOKEN_NAME, use_token
from queuescope.api.features.access.trusted_proxy import vouched_for
from queuescope.api.web.browsers import SESSION_COOKIE, refuse_cross_site_write
from queuescope.api.web.context import Call, Context
from queuescope.api.web.roles import Role
from queuescope.shared.base.errors import NotSignedIn


async def identify_caller(context: Context, request: web.Request) -> Call:
    scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
    # Another scheme, such as Basic, is meant for a proxy in front.
    if scheme.lower() == "bearer":
        return await _identify_token(context, secret.strip())
    refuse_cross_site_write(request)
    if person := vouched_for(context.settings, request):
        return person.admit(context)
    session = request.cookies.get(SESSION_COOKIE)
    return await resume_session(context, session) if session else Call(context)


async def _identify_token(context: Context, secret: str) -> Call:
    admin_token = context.settings.admin_token
    if admin_token and hmac.compare_digest(hash_secret(secret), hash_secret(admin_token)):
        return Call(context, f"token:{ADMIN_TOKEN_NAME}", Role.ADMIN)
    if token := await use_token(context.database, secret):
        return Call(context, f"token:{token.name}", token.role)
    raise NotSignedIn("The token is unknown, revoked or expired.")
