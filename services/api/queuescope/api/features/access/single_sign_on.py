"""Signing in through an identity provider, from leaving for it to having a session."""

import hmac
import secrets
from datetime import timedelta
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote

import structlog
from aiohttp import web
from pydantic import ConfigDict, ValidationError

from queuescope.api.features.access.hashing import hash_secret
from queuescope.api.features.access.identities import SignInAttempt
from queuescope.api.web.browsers import SESSION_COOKIE, set_cookie
from queuescope.api.web.context import Context, Kept
from queuescope.api.web.inputs import Input
from queuescope.shared.base.errors import NotFound, NotSignedIn
from queuescope.shared.base.masking import displayable
from queuescope.shared.base.resources import load_queries

if TYPE_CHECKING:
    from queuescope.api.features.access.openid import Provider

# The provider is not asked again meanwhile, so this is how long somebody removed there keeps access.
_SESSION_LIFETIME = timedelta(hours=12)
_ATTEMPT_LIFETIME = timedelta(minutes=15)
# A cookie holds about 4,000 bytes.
_LONGEST_PATH = 1_000

_queries = load_queries(__file__, "sessions")
_log = structlog.get_logger()


class ProviderAnswer(Input):
    model_config = ConfigDict(extra="ignore")

    state: str = ""
    code: str = ""
    error: str = ""
    error_description: str = ""


def _open_provider(context: Context) -> "Provider":
    if not context.settings.oidc_issuer_url:
        raise NotFound("Single sign-on is not set up.")
    # Its libraries cost 20 MB, which only those who use it pay.
    from queuescope.api.features.access.openid import Provider

    return Provider(context.settings)


_provider = Kept(_open_provider)


async def leave_for_provider(context: Context, request: web.Request, next_path: str) -> web.Response:
    url, attempt = await _provider(context).begin(next_path if len(next_path) <= _LONGEST_PATH else "/")
    response = web.Response(status=303, headers={"Location": url})
    value = quote(attempt.model_dump_json(), safe="")
    set_cookie(context, request, response, _attempt_cookie(attempt.state), value, _ATTEMPT_LIFETIME)
    return response


async def return_from_provider(
    context: Context, request: web.Request, answer: ProviderAnswer, response: web.StreamResponse
) -> str:
    """Sets the cookies on `response`, and returns the path that the person first asked for."""
    provider, cookie = _provider(context), _attempt_cookie(answer.state)
    try:
        attempt = SignInAttempt.model_validate_json(unquote(request.cookies.get(cookie, "")))
    except ValidationError:
        attempt = None
    if not (attempt and hmac.compare_digest(hash_secret(attempt.state), hash_secret(answer.state))):
        raise NotSignedIn("That sign-in was not begun in this browser at this address, or took too long.")
    if answer.error:
        cause = displayable(answer.error_description or answer.error, 300).rstrip(".")
        raise NotSignedIn(f"The identity provider refused: {cause}.")
    person = await provider.finish(answer.code, attempt)
    secret = secrets.token_urlsafe(32)
    call = person.admit(context, hash_secret(secret))
    await context.database.execute(_queries["prune"])
    await context.database.execute(
        _queries["start_vouched"], call.session_hash, person.model_dump(), _SESSION_LIFETIME
    )
    _log.info("signed_in", username=call.username, address=request.remote)
    set_cookie(context, request, response, cookie, "", timedelta())
    set_cookie(context, request, response, SESSION_COOKIE, secret, _SESSION_LIFETIME)
    return attempt.next


def _attempt_cookie(state: str) -> str:
    """One for each attempt, so that several tabs can sign in at once."""
    return f"queuescope_attempt_{hash_secret(state).hex()[:8]}"
