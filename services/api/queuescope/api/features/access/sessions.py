"""Signing in and out, for the JSON routes and the sign-in page alike."""

import hmac
import secrets
from datetime import timedelta

import structlog
from aiohttp import web

from queuescope.api.features.access.accounts import (
    NewPassword,
    TypedPassword,
    TypedUsername,
    UserChange,
    change_user,
)
from queuescope.api.features.access.hashing import hash_secret
from queuescope.api.features.access.identities import Person
from queuescope.api.features.access.throttle import guess_password
from queuescope.api.web.browsers import KNOWN_BROWSER_COOKIE, SESSION_COOKIE, set_cookie
from queuescope.api.web.context import Call, Context
from queuescope.api.web.inputs import Input
from queuescope.api.web.roles import Role
from queuescope.shared.base.errors import Forbidden, InvalidInput, NotSignedIn
from queuescope.shared.base.resources import load_queries

SESSION_LIFETIME = timedelta(days=7)
_KNOWN_BROWSER_LIFETIME = timedelta(days=365)
_FAILURES_PER_MINUTE = 5
_SHARED_FAILURES_PER_MINUTE = 30

_queries = load_queries(__file__, "sessions")
_log = structlog.get_logger()


class Credentials(Input):
    username: TypedUsername
    password: TypedPassword


class PasswordChange(Input):
    current_password: TypedPassword
    new_password: NewPassword


async def sign_in(
    context: Context, credentials: Credentials, request: web.Request, response: web.StreamResponse
) -> Call:
    """Sets the cookies on `response`, and returns the caller who is now signed in."""
    if not context.settings.password_sign_in:
        raise Forbidden("Signing in with a password is turned off.")
    database, username = context.database, credentials.username
    password_hash = await database.fetchval(_queries["password_hash"], username)
    limits = _limits(request, username, password_hash)
    secret = secrets.token_urlsafe(32)
    secret_hash = hash_secret(secret)
    role = None
    if await guess_password(database, limits, credentials.password, password_hash):
        await database.execute(_queries["prune"])
        role = await database.fetchval(
            _queries["start"], username, password_hash, secret_hash, SESSION_LIFETIME
        )
    if role is None:
        # An unknown username may be a password typed in the wrong box.
        _log.warning("sign_in_failed", username=username if password_hash else None, address=request.remote)
        raise NotSignedIn("The username or the password is wrong.")
    _log.info("signed_in", username=username, address=request.remote)
    set_cookie(context, request, response, SESSION_COOKIE, secret, SESSION_LIFETIME)
    proof = _browser_proof(password_hash)
    set_cookie(context, request, response, KNOWN_BROWSER_COOKIE, proof, _KNOWN_BROWSER_LIFETIME)
    return Call(context, username, Role(role), secret_hash)


async def sign_out(call: Call, request: web.Request, response: web.StreamResponse) -> None:
    await call.context.database.execute(_queries["end"], call.session_hash)
    set_cookie(call.context, request, response, SESSION_COOKIE, "", timedelta())


async def resume_session(context: Context, secret: str) -> Call:
    secret_hash = hash_secret(secret)
    row = await context.database.fetchrow(_queries["find"], secret_hash)
    settings = context.settings
    if row and row["username"] and settings.password_sign_in:
        return Call(context, row["username"], Role(row["role"]), secret_hash)
    # The rules are applied afresh, so a change to them reaches open sessions.
    if (
        row
        and row["person"]
        and settings.oidc_issuer_url
        and (person := Person(**row["person"])).role(settings)
    ):
        return person.admit(context, secret_hash)
    return Call(context)


async def change_own_password(call: Call, change: PasswordChange) -> None:
    if call.is_vouched_for:
        raise InvalidInput("Your password is kept by your identity provider. Change it there.")
    if call.session_hash is None:
        raise InvalidInput("A token has no password. Sign in as a user to change that user's.")
    database = call.context.database
    password_hash = await database.fetchval(_queries["password_hash"], call.username)
    limits = {f"change {call.username}": _FAILURES_PER_MINUTE}
    if not await guess_password(database, limits, change.current_password, password_hash):
        raise Forbidden("The current password is wrong.")
    new = UserChange(password=change.new_password)
    await change_user(database, call.username, call.username, new, keep_session=call.session_hash)


def _limits(request: web.Request, username: str, password_hash: str | None) -> dict[str, int]:
    """A browser that has signed in before has its own allowance, which strangers cannot use up."""
    proof = hash_secret(request.cookies.get(KNOWN_BROWSER_COOKIE, ""))
    if password_hash and hmac.compare_digest(proof, hash_secret(_browser_proof(password_hash))):
        return {f"known {username}": _FAILURES_PER_MINUTE}
    return {
        f"pair {request.remote} {username}": _FAILURES_PER_MINUTE,
        f"address {request.remote}": _SHARED_FAILURES_PER_MINUTE,
        f"user {username}": _SHARED_FAILURES_PER_MINUTE,
    }


def _browser_proof(password_hash: str) -> str:
    """The hash holds a random salt and never leaves the server, so it serves as this user's key."""
    return hmac.new(password_hash.encode(), b"known browser", "sha256").hexdigest()
