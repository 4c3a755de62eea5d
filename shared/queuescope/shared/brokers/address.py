"""Broker URLs, read by kombu so that they mean here what they mean to Celery."""

import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

import kombu
from kombu.transport import TRANSPORT_ALIASES

from queuescope.shared.base.errors import InvalidInput
from queuescope.shared.base.masking import MASK, describe_error, mask_url
from queuescope.shared.base.settings import Settings
from queuescope.shared.brokers.tls import HOW_TO_TRUST

_FAMILIES = {"rediss": "redis", "amqps": "amqp", "pyamqp": "amqp", "librabbitmq": "amqp"}
_UNVERIFIED = re.compile(r"certificate verify failed[^(]{0,200}")


@dataclass(frozen=True)
class BrokerAddress:
    transport: str
    masked_url: str
    url: str = field(repr=False)
    # One unconnected kombu.Connection for each `;`-joined URL.
    endpoints: list[Any] = field(repr=False)

    def describe(self, error: BaseException) -> str:
        """Why a call failed, without the passwords."""
        if isinstance(error, TimeoutError) or type(error).__name__ == "TimeoutError":
            return "it did not answer in time"
        text = describe_error(error).rstrip(".")
        for endpoint in self.endpoints:
            # Masking a password like "guest" everywhere would give it away by the words that vanish.
            if len(endpoint.password or "") >= 8:
                text = text.replace(endpoint.password, MASK)
        if unverified := _UNVERIFIED.search(str(error)):
            return f"TLS failed ({unverified[0].rstrip('. ')}). {HOW_TO_TRUST}{self._sentinel_hint}"
        return f"TLS failed ({text})" if re.search(r"\bSSL\b|certificate", text) else text

    @property
    def _sentinel_hint(self) -> str:
        return (
            "; the sentinels take the same options in sentinel_kwargs" if self.transport == "sentinel" else ""
        )


def broker_address(settings: Settings) -> BrokerAddress:
    """As in Celery, what the URL says beats the separate settings."""
    return parse_broker_url(
        settings.require_broker_url(),
        settings.broker_use_ssl,
        userid=settings.broker_user,
        password=settings.broker_password,
        port=settings.broker_port,
        virtual_host=settings.broker_vhost,
        login_method=settings.broker_login_method,
    )


def parse_broker_url(url: str, use_ssl: bool | dict[str, Any] = False, **defaults: Any) -> BrokerAddress:
    masked = mask_url(url)
    urls = [re.sub(r"^[\w+]+://", lambda m: m[0].lower(), u.strip()) for u in url.split(";") if u.strip()]
    schemes = [re.split(r"\+|://", part)[0] if "://" in part else "" for part in urls]
    if not urls or not all(scheme in TRANSPORT_ALIASES for scheme in schemes):
        raise InvalidInput(
            f"The broker URL {masked} must start with a transport that Celery knows, such as redis:// or amqp://."
        )
    transports = {_FAMILIES.get(scheme, scheme) for scheme in schemes}
    if len(transports) > 1:
        raise InvalidInput(f"The broker URL {masked} mixes transports.")
    try:
        endpoints = [_endpoint(part, use_ssl, defaults) for part in urls]
    except ImportError as error:
        raise InvalidInput(f"The broker {masked} needs a package that is not installed: {error}.") from None
    except TypeError:
        raise InvalidInput(
            f"The broker URL {masked} has a query option that Celery does not accept."
        ) from None
    except (ValueError, KeyError):
        # The parser's own message can quote a piece of the password.
        raise InvalidInput(
            f"The broker URL {masked} is malformed. Check its port, and percent-encode / ? # ; in the password."
        ) from None
    return BrokerAddress(transports.pop(), masked, ";".join(urls), endpoints)


def _endpoint(url: str, use_ssl: bool | dict[str, Any], defaults: dict[str, Any]) -> Any:
    # kombu's releases differ in which of these options they know, and how they may be spelt.
    base, _, query = url.replace("librabbitmq:", "amqp:").partition("?")
    ours: dict[str, str] = {}
    others = []
    for pair in filter(None, query.split("&")):
        name, _, value = pair.partition("=")
        if name.startswith("ssl_") or name == "credential_provider":
            ours[name] = unquote(value)
        else:
            others.append(pair)
    endpoint = kombu.Connection(f"{base}?{'&'.join(others)}" if others else base, ssl=use_ssl, **defaults)
    endpoint.credential_provider = ours.pop("credential_provider", None)
    if isinstance(endpoint.ssl, str):
        endpoint.ssl = endpoint.ssl.lower() not in ("0", "false")
    if ours:
        endpoint.ssl = (use_ssl if isinstance(use_ssl, dict) else {}) | ours
    elif url.startswith(("rediss:", "amqps:")):
        endpoint.ssl = use_ssl or True
    return endpoint
