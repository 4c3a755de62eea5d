"""PostgreSQL URLs as psql takes them. The driver would send the options it lacks to the server, as settings."""

import ssl
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, unquote, urlencode

from queuescope.shared.base.errors import InvalidInput
from queuescope.shared.base.masking import mask_url

CONNECT_TIMEOUT_SECONDS = 5

# They tune libpq's own sockets and encoding. Queuescope has deadlines of its own, and speaks UTF-8.
_IGNORED = (
    "client_encoding",
    "gssdelegation",
    "keepalives",
    "keepalives_count",
    "keepalives_idle",
    "keepalives_interval",
    "load_balance_hosts",
    "max_protocol_version",
    "min_protocol_version",
    "sslcompression",
    "sslkeylogfile",
    "sslsni",
    "tcp_user_timeout",
)
# Demands on the server that the driver cannot make.
_UNENFORCED = ("channel_binding", "gssencmode", "require_auth", "requirepeer", "sslcertmode", "sslcrldir")
_NO_DEMAND = ("disable", "allow", "prefer")


@dataclass(frozen=True)
class DatabaseUrl:
    masked: str
    connect_options: dict[str, Any] = field(repr=False)
    warning: str | None


def parse_database_url(url: str) -> DatabaseUrl:
    masked = mask_url(url)
    if not url.lower().startswith(("postgres://", "postgresql://")):
        raise InvalidInput(f"The database URL {masked} must start with postgresql://.")
    base, _, query = url.partition("?")
    pairs = [pair.partition("=") for pair in query.split("&") if pair]
    if not all(equals for _, equals, _ in pairs):
        raise malformed(masked)
    # Unlike a form, libpq does not read + as a space.
    given = {unquote(name): unquote(value) for name, _, value in pairs if value}
    options = {name: value for name, value in given.items() if name not in _IGNORED + _UNENFORCED}
    unenforced = [name for name in _UNENFORCED if given.get(name, "disable") not in _NO_DEMAND]

    connect: dict[str, Any] = {"timeout": _timeout_seconds(options.pop("connect_timeout", "0"))}
    options.setdefault("application_name", options.pop("fallback_application_name", "queuescope"))
    wants_encryption = options.pop("requiressl", "0") == "1" or {"channel_binding", "gssencmode"} & {
        *unenforced
    }
    if wants_encryption and options.get("sslmode", "prefer") in _NO_DEMAND:
        options["sslmode"] = "require"
    if options.get("sslrootcert") == "system":
        del options["sslrootcert"]
        options["sslmode"] = "verify-full"
        connect["ssl"] = _trusting_the_system(options)
    # A certificate is checked against the name that is dialled.
    if (address := options.pop("hostaddr", None)) and options.get("sslmode") != "verify-full":
        base = _with_host(base, options, address)
    connect["dsn"] = f"{base}?{urlencode(options, quote_via=quote)}"
    warning = (
        f"The database driver cannot enforce {' or '.join(unenforced)}. "
        "To be sure of the server, use sslmode=verify-full."
    )
    return DatabaseUrl(masked, connect, warning if unenforced else None)


def malformed(masked_url: str) -> InvalidInput:
    return InvalidInput(f"The database URL {masked_url} is malformed. Percent-encode special characters.")


def _timeout_seconds(text: str) -> int:
    try:
        return max(int(text), 0) or CONNECT_TIMEOUT_SECONDS
    except ValueError:
        raise InvalidInput("connect_timeout in the database URL must be a whole number of seconds.") from None


def _trusting_the_system(options: dict[str, str]) -> ssl.SSLContext:
    context = ssl.create_default_context()
    if "sslcert" in options:
        try:
            context.load_cert_chain(options["sslcert"], options.get("sslkey"), options.get("sslpassword"))
        except OSError as error:
            raise InvalidInput(f"Cannot read sslcert or sslkey of the database URL: {error}.") from None
    return context


def _with_host(base: str, options: dict[str, str], address: str) -> str:
    """Moves the host and port into the options, which the driver reads only when the URL has none."""
    scheme, _, rest = base.partition("://")
    authority, slash, path = rest.partition("/")
    user, at, hosts = authority.rpartition("@")
    if (port := hosts.rpartition(":")[2]).isdecimal():
        options.setdefault("port", port)
    options["host"] = ",".join(f"[{each}]" if ":" in each else each for each in address.split(","))
    return f"{scheme}://{user}{at}{slash}{path}"
