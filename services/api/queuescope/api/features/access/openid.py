"""OpenID Connect's authorization code flow, with PKCE. Authlib checks the ID token."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import reduce
from typing import Any

import httpx2
import structlog
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.base_client import BaseApp, FrameworkIntegration
from authlib.integrations.base_client.async_app import AsyncOAuth2Mixin
from authlib.integrations.base_client.async_openid import AsyncOpenIDMixin
from authlib.integrations.httpx_client import AsyncOAuth2Client

from queuescope.api.features.access.identities import Person, SignInAttempt
from queuescope.shared.base.errors import NotSignedIn, Unavailable
from queuescope.shared.base.masking import describe_error, storable
from queuescope.shared.base.settings import Settings

_PATIENCE_SECONDS = 10
_log = structlog.get_logger()


class _Client(AsyncOAuth2Mixin[httpx2.Response], AsyncOpenIDMixin, BaseApp[Any]):
    client_cls = AsyncOAuth2Client


class Provider:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._redirect_uri = f"{settings.public_url}/login/callback"
        scopes = dict.fromkeys(["openid", *settings.oidc_scopes.replace(",", " ").split()])
        self._client = _Client(
            FrameworkIntegration("provider"),
            client_id=settings.oidc_client_id,
            client_secret=settings.oidc_client_secret,
            server_metadata_url=f"{settings.oidc_issuer_url}/.well-known/openid-configuration",
            client_kwargs={"scope": " ".join(scopes), "code_challenge_method": "S256"},
        )

    async def begin(self, next_path: str) -> tuple[str, SignInAttempt]:
        """Where to send the browser."""
        async with self._asking():
            begun = await self._client.create_authorization_url(self._redirect_uri)
        return begun["url"], SignInAttempt.model_validate(begun | {"next": next_path})

    async def finish(self, code: str, attempt: SignInAttempt) -> Person:
        client = self._client
        async with self._asking():
            token = await client.fetch_access_token(
                self._redirect_uri, code=code, code_verifier=attempt.code_verifier
            )
            claims = token["userinfo"] = await client.parse_id_token(token, attempt.nonce)
            if claims is None:
                raise NotSignedIn("The identity provider sent no ID token.")
            # Some providers keep the address or the groups out of the ID token.
            is_thin = "email_verified" not in claims or not self._groups(claims)
            more = {}
            if is_thin and "userinfo_endpoint" in client.server_metadata:
                more = dict(await client.userinfo(token=token))
        # An address counts only with the word of the same document that it is verified.
        verified = (
            each.get("email") for each in (claims, more) if each.get("email_verified") in (True, "true")
        )
        email, known = next(verified, None), more | claims
        return Person(
            name=storable(str(email or known["sub"])),
            email=storable(str(email)) if email else None,
            groups=self._groups(claims) or self._groups(more),
        )

    def _groups(self, claims: Mapping[str, Any]) -> list[str]:
        """The claim's name can be a URL, as at Auth0, or a dotted path, as Keycloak's realm_access.roles."""
        name = self._settings.oidc_groups_claim
        found: Any = claims.get(name) or reduce(_member, name.split("."), claims)
        groups = found if isinstance(found, list) else [found]
        return [storable(group) for group in groups if isinstance(group, str)]

    @asynccontextmanager
    async def _asking(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                yield
        except AuthlibBaseError as error:
            raise NotSignedIn(f"The sign-in was refused: {describe_error(error).rstrip('.: ')}.") from None
        except (httpx2.HTTPError, TimeoutError, ValueError) as error:
            _log.error("identity_provider_failed", error=describe_error(error))
            raise Unavailable(
                "The identity provider does not answer as expected. The service's log has the cause."
            ) from None


def _member(value: Any, name: str) -> Any:
    return value.get(name) if isinstance(value, Mapping) else None
