"""TLS options, in py-amqp's spelling or redis-py's. Unlike Celery, the default verifies the server."""

import ssl
from collections.abc import Mapping
from typing import Any

from queuescope.shared.base.errors import InvalidInput

HOW_TO_TRUST = (
    "Name the authority with ?ssl_ca_certs=FILE in the URL. To opt out, use ?ssl_check_hostname=false for "
    "the host name, or ?ssl_cert_reqs=none for every check"
)


def tls_options(given: bool | Mapping[str, Any]) -> dict[str, Any]:
    """Names lose their `ssl_`. `cert_reqs` and `check_hostname` are always there."""
    options = {} if isinstance(given, bool) else {k.removeprefix("ssl_"): v for k, v in given.items()}
    mode = _verify_mode(options.get("cert_reqs", "required"))
    check_hostname = str(options.get("check_hostname")).lower() not in ("false", "0", "no", "off")
    return options | {"cert_reqs": mode, "check_hostname": check_hostname and mode != "none"}


def tls_context(given: bool | Mapping[str, Any]) -> ssl.SSLContext:
    options = tls_options(given)
    context = _NamedContext(ssl.PROTOCOL_TLS_CLIENT)
    context.server_name = options.get("server_hostname")
    context.check_hostname = options["check_hostname"]
    if options["cert_reqs"] == "none":
        context.verify_mode = ssl.CERT_NONE
    try:
        if options.get("ca_certs"):
            context.load_verify_locations(options["ca_certs"])
        else:
            context.load_default_certs()
        if options.get("certfile"):
            context.load_cert_chain(options["certfile"], options.get("keyfile"))
    except OSError as error:
        raise InvalidInput(
            f"Cannot read a TLS file of the broker's URL or broker_use_ssl: {error}."
        ) from None
    return context


class _NamedContext(ssl.SSLContext):
    """Expects the name in `server_hostname`, which the AMQP driver has no way to pass on."""

    server_name: str | None = None

    def wrap_bio(self, *args: Any, **options: Any) -> ssl.SSLObject:
        if self.server_name:
            options["server_hostname"] = self.server_name
        return super().wrap_bio(*args, **options)


def _verify_mode(value: object) -> str:
    """Takes `ssl.CERT_REQUIRED`, its number, "CERT_REQUIRED" or "required", and so on."""
    name = str(getattr(value, "name", value)).strip().lower().removeprefix("ssl.").removeprefix("cert_")
    for number, mode in enumerate(("none", "optional", "required")):
        if name in (mode, str(number)):
            return mode
    raise InvalidInput(f"The TLS option cert_reqs must be none, optional or required, not {value!r}.")
