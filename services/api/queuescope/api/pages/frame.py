"""What every page has in common: its route, its rendering, and the answers to actions."""

import dataclasses
import functools
import hashlib
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
from aiohttp import web

from queuescope.api.features.alerts.incidents import open_incidents
from queuescope.api.pages.formats import FILTERS
from queuescope.api.web.assets import asset_link
from queuescope.api.web.context import Call
from queuescope.api.web.endpoints import Endpoints
from queuescope.api.web.inputs import Input
from queuescope.api.web.notices import notices
from queuescope.api.web.outage import broker_outage
from queuescope.api.web.roles import Role

# Just under the refresh interval: a lone viewer always gets a new reading, and fifty cost a quarter more.
MAX_AGE_SECONDS = 4

_Handler = Callable[..., Awaitable[web.Response]]


class ByName(Input):
    name: str


class ById(Input):
    id: str


class Confirmable(Input):
    """A harmful action is posted twice: first for a preview, then with `confirmed`."""

    confirmed: bool = False


class Editing(Confirmable):
    """A dialog can be older than what it edits, so only the fields that were changed in it are saved."""

    changed: list[str] = []

    def only_changed(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in values.items() if name in self.changed}


class Pages(Endpoints):
    def page(self, path: str, role: Role = Role.VIEWER) -> Callable[[_Handler], _Handler]:
        def declare(function: _Handler) -> _Handler:
            @functools.wraps(function)
            async def sharing_readings(call: Call, /, **arguments: Any) -> web.Response:
                surroundings = {
                    "incidents": await open_incidents(call.context).get(MAX_AGE_SECONDS),
                    "outage": await broker_outage(call.context),
                }
                call = dataclasses.replace(call, max_age_seconds=MAX_AGE_SECONDS, surroundings=surroundings)
                response = await function(call, **arguments)
                if call.bad_dates:
                    response.set_status(400)
                response.enable_compression()
                return response

            return self.get(path, role=role)(sharing_readings)

        return declare


def url(prefix: str, path: str, /, **query: Any) -> str:
    """Names travel in the query: in a path, browsers resolve ".." and proxies decode "/"."""
    given = {name: value for name, value in query.items() if value is not None}
    return prefix + path + (f"?{urlencode(given, doseq=True, quote_via=quote)}" if given else "")


def render(call: Call, template: str, /, **values: Any) -> web.Response:
    settings = call.context.settings
    page = _templates(settings.url_prefix, settings.environment).get_template(f"{template}.html")
    html = page.render(
        me=call,
        settings=settings,
        notices=notices(call.context),
        may_operate=call.may(Role.OPERATOR),
        may_administer=call.may(Role.ADMIN),
        asset=functools.partial(asset_link, call.context),
        **values,
    )
    return web.Response(text=html, content_type="text/html")


def report(call: Call, template: str, /, **values: Any) -> web.Response:
    """Answers an action that has run, after which no page should show what was read before it."""
    call.context.forget_readings()
    return render(call, template, **values)


def done(call: Call, title: str, detail: str = "") -> web.Response:
    return report(call, "sheets/done", title=title, detail=detail)


def ask(call: Call, question: str, detail: str, button: str, action: str) -> web.Response:
    return render(call, "sheets/ask", question=question, detail=detail, button=button, action=action)


def link(call: Call, path: str, /, **query: Any) -> str:
    return url(call.context.settings.url_prefix, path, **query)


def redirect(location: str) -> web.Response:
    return web.Response(status=303, headers={"Location": location})


def _element_id(*parts: object) -> str:
    """Lets a refresh match a row with its former self, whatever characters its name holds."""
    return "e" + hashlib.blake2s(repr(parts).encode(), digest_size=8).hexdigest()


@functools.cache
def _templates(prefix: str, environment: str | None) -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parents[1] / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.filters.update(FILTERS)
    templates.globals.update(
        url=functools.partial(url, prefix), element_id=_element_id, environment=environment
    )
    templates.globals["ui"] = templates.get_template("parts/ui.html").module
    return templates
