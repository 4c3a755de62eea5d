"""The settings that say who may sign in, and how."""

from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, model_validator

from queuescope.shared.base.setting_types import ListText, WebAddress


def _as_rule(typed: str) -> str:
    kind, _, name = (part.strip() for part in typed.partition(":"))
    if kind.lower() not in ("group", "domain", "email") or not name:
        raise ValueError(f"{typed!r} must look like group:ops, domain:example.com or email:ops@example.com")
    # Group names are compared as the provider spells them, and addresses in any letter case.
    return f"group:{name}" if kind.lower() == "group" else f"{kind}:{name.removeprefix('@')}".lower()


def _as_one_network(typed: Any) -> IPv4Network | IPv6Network:
    network = ip_network(typed, strict=False)
    if not network.prefixlen:
        raise ValueError(f"{typed} would let anybody claim any name. Name the proxy's own addresses")
    return network


_Rules = Annotated[list[Annotated[str, AfterValidator(_as_rule)]], ListText]
_Network = Annotated[IPv4Network | IPv6Network, BeforeValidator(_as_one_network)]


class SignInSettings(BaseModel):
    # Where people open the dashboard, with any url_prefix.
    public_url: WebAddress | None = None
    password_sign_in: bool = True

    oidc_issuer_url: WebAddress | None = None
    oidc_client_id: str | None = None
    oidc_client_secret: str | None = Field(None, repr=False)
    oidc_scopes: str = "openid email profile"
    oidc_groups_claim: str = "groups"

    trusted_proxies: Annotated[list[_Network], ListText] = []
    trusted_email_header: str = "X-Forwarded-Email"
    # No default: a proxy that does not set a header passes on what the client wrote in it.
    trusted_groups_header: str | None = None

    sso_admins: _Rules = []
    sso_operators: _Rules = []
    sso_viewers: _Rules = []

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if bool(self.oidc_issuer_url) != bool(self.oidc_client_id):
            raise ValueError("The settings oidc_issuer_url and oidc_client_id go together")
        if self.oidc_issuer_url and not self.public_url:
            raise ValueError(
                "Single sign-on needs the setting public_url, where the provider sends people back"
            )
        has_rules = self.sso_admins or self.sso_operators or self.sso_viewers
        if (self.oidc_issuer_url or self.trusted_proxies) and not has_rules:
            raise ValueError(
                "Single sign-on would admit nobody. Set sso_admins, sso_operators or sso_viewers"
            )
        return self
