"""The one place where an error becomes an HTTP status and a sentence."""

from dataclasses import dataclass, field

import structlog
from aiohttp import web

from queuescope.shared.base import errors
from queuescope.shared.base.masking import storable

MAX_BODY_BYTES = 1024 * 1024

_STATUSES = {
    errors.InvalidInput: 400,
    errors.NotSignedIn: 401,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.Conflict: 409,
    errors.Throttled: 429,
    errors.Unavailable: 503,
}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "60"}, 503: {"Retry-After": "5"}}

_log = structlog.get_logger()


@dataclass(frozen=True)
class Failure:
    status: int
    detail: str
    headers: dict[str, str] = field(default_factory=dict)
    invalid: errors.InvalidField | None = None

    def as_json(self) -> web.Response:
        return web.json_response({"detail": storable(self.detail)}, status=self.status, headers=self.headers)


def describe_failure(error: Exception, request: web.Request, signed_in: bool) -> Failure:
    if isinstance(error, errors.DatabaseUnavailable) and not signed_in:
        return Failure(503, "The database does not answer. The service's log has the cause.", _HEADERS[503])
    if isinstance(error, errors.InvalidField):
        return Failure(400, str(error), invalid=error)
    for kind, status in _STATUSES.items():
        if isinstance(error, kind):
            return Failure(status, str(error), _HEADERS.get(status, {}))
    if isinstance(error, web.HTTPNotFound):
        return Failure(404, f"There is nothing at {request.rel_url.raw_path}.")
    if isinstance(error, web.HTTPMethodNotAllowed):
        allowed = ", ".join(sorted(error.allowed_methods))
        return Failure(405, f"This route takes {allowed}, not {request.method}.", {"Allow": allowed})
    if isinstance(error, web.HTTPRequestEntityTooLarge):
        return Failure(413, "The body is over the limit of 1 MB.")
    if isinstance(error, web.HTTPError):
        return Failure(error.status, f"{error.reason}.")
    _log.error("request_failed", method=request.method, path=request.rel_url.raw_path, exc_info=error)
    return Failure(500, "Queuescope failed unexpectedly. The service's log has the cause.")
