"""Cookies, and the refusal of writes that another site makes a browser send."""

from datetime import timedelta

from aiohttp import web

from queuescope.api.web.context import Context
from queuescope.shared.base.errors import Forbidden

SESSION_COOKIE = "queuescope_session"
KNOWN_BROWSER_COOKIE = "queuescope_browser"


def set_cookie(
    context: Context,
    request: web.Request,
    response: web.StreamResponse,
    name: str,
    value: str,
    lifetime: timedelta,
) -> None:
    # Origin tells the scheme even behind a proxy that does not.
    is_https = request.headers.get("Origin", "").startswith("https://") or (
        request.headers.get("X-Forwarded-Proto", request.scheme).lower().startswith("https")
    )
    response.set_cookie(
        name,
        value,
        max_age=int(lifetime.total_seconds()),
        path=context.settings.url_prefix or "/",
        secure=is_https,
        httponly=True,
        samesite="Lax",
    )


def refuse_cross_site_write(request: web.Request) -> None:
    if request.method in ("GET", "HEAD"):
        return
    # Browsers send Sec-Fetch-Site only to HTTPS and localhost. Programs send neither header.
    if site := request.headers.get("Sec-Fetch-Site"):
        if site not in ("same-origin", "none"):
            raise Forbidden("This write came from another site, so it was refused.")
    elif (origin := request.headers.get("Origin")) and not _is_own_origin(origin, request):
        raise Forbidden(
            f"This write came from another site ({origin}), so it was refused. If that is Queuescope's own "
            "address, have the proxy pass it on, with its port, in Host or X-Forwarded-Host."
        )


def _is_own_origin(origin: str, request: web.Request) -> bool:
    forwarded_host = request.headers.get("X-Forwarded-Host", "").partition(",")[0].strip()
    hosts = {host.lower() for host in (request.host, forwarded_host) if host}
    if port := request.headers.get("X-Forwarded-Port"):
        hosts |= {f"{host}:{port}" for host in hosts}
    hosts |= {host.removesuffix(":80").removesuffix(":443") for host in hosts}
    return origin.lower().partition("://")[2] in hosts
