"""Broker URLs, read by kombu so that they mean here what they mean to Celery."""

import re
import ssl
from dataclasses import dataclass, field
from typing import Any

import kombu
from kombu.transport import TRANSPORT_ALIASES

from queuescope.shared.base.errors import InvalidInput
from queuescope.shared.base.masking import MASK, describe_error, mask_url

_FAMILIES = {"rediss": "redis", "amqps": "amqp", "pyamqp": "amqp", "librabbitmq": "amqp"}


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
        return f"TLS failed ({text})" if re.search(r"\bSSL\b|certificate", text) else text


def parse_broker_url(url: str, use_ssl: bool | dict[str, Any] = False) -> BrokerAddress:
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
        endpoints = [kombu.Connection(part.replace("librabbitmq:", "amqp:"), ssl=use_ssl) for part in urls]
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
    for scheme, endpoint in zip(schemes, endpoints, strict=True):
        if scheme in ("rediss", "amqps") and not endpoint.ssl:
            endpoint.ssl = True
    return BrokerAddress(transports.pop(), masked, ";".join(urls), endpoints)


def verify_mode(value: object) -> ssl.VerifyMode:
    """Takes `ssl.CERT_REQUIRED`, its number, "CERT_REQUIRED" or "required", and so on."""
    name = str(getattr(value, "name", value)).lower().removeprefix("ssl.").removeprefix("cert_")
    for mode in ssl.VerifyMode:
        if name in (mode.name.lower().removeprefix("cert_"), str(mode.value)):
            return mode
    raise InvalidInput(f"The TLS option cert_reqs must be none, optional or required, not {value!r}.")
