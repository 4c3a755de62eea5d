"""Where each kind of channel sends. No error raised here may quote a value, since it can be a secret."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator
from yarl import URL

ChannelKind = Literal["webhook", "slack", "email", "pagerduty"]
SmtpSecurity = Literal["starttls", "tls", "none"]
# Some mail services use the API key as the username too.
SECRET_FIELDS = ("url", "secret", "routing_key", "smtp_username", "smtp_password")

_HOST = re.compile(
    r"(?:[\w-]{1,63}\.)*[\w-]{1,63}\.?|[0-9a-f]*:[0-9a-f]*:[0-9a-f:.]*", re.ASCII | re.IGNORECASE
)
_ADDRESS = re.compile(
    r"(?!.*=\?)[\w.!#$%&'*+/=?^`{|}~-]{1,64}@[a-z0-9-]+(?:\.[a-z0-9-]+)*", re.ASCII | re.IGNORECASE
)
_NAMED_ADDRESS = re.compile(r"[^<>\r\n]*<([^<>]*)>")


def _valid_url(typed: str) -> str:
    text = typed.strip()
    try:
        url = URL(text)
        valid = url.scheme in ("http", "https") and _HOST.fullmatch(url.raw_host or "") and url.port
    except ValueError:
        valid = False
    if not valid or " " in text or not text.isprintable():
        raise ValueError("it must be one whole URL that starts with https:// or http://")
    return text


def _valid_host(typed: str) -> str:
    if not _HOST.fullmatch(host := typed.strip().lower()):
        raise ValueError("it must be a host name or an IP address, without a scheme or a port")
    return host


def _valid_address(typed: str) -> str:
    named = _NAMED_ADDRESS.fullmatch(typed.strip())
    if not _ADDRESS.fullmatch(address := (named[1] if named else typed).strip()):
        raise ValueError("it must be one ASCII email address, such as ops@example.com")
    return address


def _valid_routing_key(typed: str) -> str:
    if not re.fullmatch(r"[0-9A-Za-z]{32}", key := typed.strip()):
        raise ValueError("it must be the 32-character integration key of an Events API v2 integration")
    return key


_Url = Annotated[str, Field(max_length=2000, repr=False), AfterValidator(_valid_url)]
_Secret = Annotated[str | None, Field(max_length=1000, repr=False)]
_Address = Annotated[str, Field(max_length=320), AfterValidator(_valid_address)]


class Target(BaseModel):
    model_config = ConfigDict(hide_input_in_errors=True)


class WebhookTarget(Target):
    url: _Url
    secret: _Secret = None


class SlackTarget(Target):
    url: _Url


class PagerDutyTarget(Target):
    routing_key: Annotated[str, Field(repr=False), AfterValidator(_valid_routing_key)]
    # For the EU region, or a service that speaks the same API.
    url: Annotated[str, Field(max_length=2000), AfterValidator(_valid_url)] | None = Field(None, repr=False)


class EmailTarget(Target):
    smtp_host: Annotated[str, Field(max_length=253), AfterValidator(_valid_host)]
    smtp_port: Annotated[int, Field(ge=1, le=65535)] | None = None
    smtp_security: SmtpSecurity = "starttls"
    smtp_username: _Secret = None
    smtp_password: _Secret = None
    sender: _Address
    recipients: Annotated[list[_Address], Field(min_length=1, max_length=50)]

    @model_validator(mode="before")
    @classmethod
    def _expect_tls_on_its_port(cls, values: dict[str, Any]) -> dict[str, Any]:
        return {"smtp_security": "tls"} | values if values.get("smtp_port") == 465 else values

    @model_validator(mode="after")
    def _need_both_credentials(self) -> "EmailTarget":
        if bool(self.smtp_username) != bool(self.smtp_password):
            raise ValueError("The fields smtp_username and smtp_password go together: give both or neither")
        return self


TARGETS: dict[ChannelKind, type[Target]] = {
    "webhook": WebhookTarget,
    "slack": SlackTarget,
    "email": EmailTarget,
    "pagerduty": PagerDutyTarget,
}
