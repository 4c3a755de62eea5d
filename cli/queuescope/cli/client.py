"""The HTTP client of the commands that talk to a running Queuescope."""

import functools
import http.client
import re
import urllib.error
import urllib.request
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlencode

import click
import orjson

from queuescope.cli.running import find_running
from queuescope.cli.terminal import plain
from queuescope.shared.base.errors import InvalidInput, NotSignedIn, QueuescopeError, Unavailable
from queuescope.shared.base.masking import describe_error, mask_url

_DEFAULT_URL = "http://127.0.0.1:8555"
_TIMEOUT_SECONDS = 120
_FIELD = re.compile(r"The field (\w+)(?:\.\d+)? ")


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """Following one would hand the token to another address, and turn a POST into a GET."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


def segment(name: str) -> str:
    """A queue name or an id, as one segment of a path."""
    return quote(name, safe="")


def _naming_options(detail: str) -> str:
    """The API names a field, and at a terminal that was typed as an option."""
    found, context = _FIELD.match(detail), click.get_current_context(silent=True)
    if found and context:
        for option in context.command.params:
            if isinstance(option, click.Option) and option.name == found[1]:
                return f"The option {' or '.join(option.opts)} {detail[found.end() :]}"
    return detail


@dataclass(frozen=True)
class Client:
    url: str
    token: str
    # A local token must not pass through the proxy that the environment names.
    is_local: bool = False

    def get(self, path: str, **query: object) -> Any:
        given = {name: value for name, value in query.items() if value is not None}
        return self.request("GET", f"{path}?{urlencode(given)}" if given else path)

    def request(self, method: str, path: str, body: Mapping[str, Any] | None = None) -> Any:
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        data = None if body is None else orjson.dumps(body)
        try:
            request = urllib.request.Request(self.url + path, data, headers, method=method)
            proxies = urllib.request.ProxyHandler({} if self.is_local else None)
            try:
                opener = urllib.request.build_opener(_NoRedirects, proxies)
                response = opener.open(request, timeout=_TIMEOUT_SECONDS)
            except urllib.error.HTTPError as refusal:
                response = refusal
            with response:
                status, content = response.status, response.read()
        except (OSError, http.client.HTTPException) as error:
            cause = getattr(error, "reason", None) or describe_error(error)
            raise Unavailable(
                f"Cannot reach Queuescope at {mask_url(self.url)}: {cause}. Is it running, and is QUEUESCOPE_URL right?"
            ) from None
        try:
            answer: Any = None if status == 204 else orjson.loads(content)
            if status >= 300:
                raise QueuescopeError(plain(_naming_options(answer["detail"])))
        except (ValueError, LookupError, TypeError):
            raise Unavailable(
                f"{mask_url(self.url)} answered {status}, and not as Queuescope does. Check QUEUESCOPE_URL."
            ) from None
        return answer


def with_client(command: Callable[..., None]) -> Callable[..., None]:
    """Goes below `@click.command`, and passes `client: Client` and `as_json: bool`."""

    @click.option(
        "--url",
        envvar="QUEUESCOPE_URL",
        default="",
        show_envvar=True,
        help=f"By default your own `up` or demo on this machine, or with a token {_DEFAULT_URL}.",
    )
    @click.option("--token", envvar="QUEUESCOPE_TOKEN", default="", show_envvar=True)
    @click.option("--json", "as_json", is_flag=True, help="Print the API's answer.")
    @functools.wraps(command)
    def run(*, url: str, token: str, **options: Any) -> None:
        url, token = url.strip().rstrip("/"), token.strip()
        url = url if "://" in url or not url else f"http://{url}"
        if url and not url.lower().startswith(("http://", "https://")):
            raise InvalidInput(f"The address {mask_url(url)} must start with http:// or https://.")
        client = Client(url or _DEFAULT_URL, token) if token else _local_client(url)
        if not (client and client.token.isascii() and client.token.isprintable()):
            raise NotSignedIn("Set QUEUESCOPE_TOKEN to a token. `queuescope token create` makes one.")
        command(client=client, **options)

    return run


def _local_client(url: str) -> Client | None:
    running = [each for each in find_running() if not url or _spelt_alike(each.url) == _spelt_alike(url)]
    if len(running) > 1:
        addresses = " and at ".join(each.url for each in running)
        raise InvalidInput(f"Queuescope is running at {addresses}. Choose one with --url.")
    return Client(running[0].url, running[0].token, is_local=True) if running else None


def _spelt_alike(url: str) -> str:
    return url.lower().replace("//localhost:", "//127.0.0.1:")
