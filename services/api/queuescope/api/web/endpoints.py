"""Turns typed functions into routes. The app checks a route's role before it calls the function.

After `call`, a function may take its path parameters, `query`, `body` (JSON) or `form` (each an `Input`)
and `request`. It returns a model, None for 204, or a response of its own.
"""

import codecs
import dataclasses
import functools
import importlib
import pkgutil
import re
from collections.abc import Awaitable, Callable, Iterable
from types import ModuleType
from typing import Any, Concatenate, ParamSpec, TypeVar, get_args, get_origin, get_type_hints
from urllib.parse import parse_qsl

import orjson
from aiohttp import web
from aiohttp.http import HttpProcessingError
from pydantic import TypeAdapter, create_model

from queuescope.api.web.context import Call
from queuescope.api.web.inputs import Input
from queuescope.api.web.outputs import Output
from queuescope.api.web.roles import Role
from queuescope.shared.base.errors import InvalidField, InvalidInput

PATH_PARAMETER = re.compile(r"\{(\w+)\}")
_DATE_FIELDS = ("date_from", "date_to", "at")

_P = ParamSpec("_P")
_R = TypeVar("_R")


class Endpoint:
    def __init__(self, declaration: "Declaration", function: Callable[..., Awaitable[Any]]) -> None:
        self.method, self.path, self.role = declaration.method, declaration.path, declaration.role
        self.function = function
        self.is_for_programs = self.path.startswith(("/api/", "/metrics"))
        self._is_page = self.method == "GET" and not self.is_for_programs
        hints = get_type_hints(function, include_extras=True)
        path_fields: dict[str, Any] = {name: hints[name] for name in PATH_PARAMETER.findall(self.path)}
        self.path_model: type[Input] = create_model("Path", __base__=Input, **path_fields)
        self.query_model: type[Input] | None = hints.get("query")
        self.body_model: type[Input] | None = hints.get("body")
        self.form_model: type[Input] | None = hints.get("form")
        self.takes_request = "request" in hints
        returned = declaration.answers or hints["return"]
        self.has_no_content = returned is type(None)
        is_raw = isinstance(returned, type) and issubclass(returned, web.StreamResponse)
        self.answer: TypeAdapter[Any] | None = (
            None if is_raw or self.has_no_content else TypeAdapter(returned)
        )
        default_statuses = (204,) if self.has_no_content else getattr(returned, "statuses", (200,))
        self.statuses: tuple[int, ...] = (declaration.status,) if declaration.status else default_statuses

    async def respond(self, call: Call, request: web.Request) -> web.StreamResponse:
        arguments = await self._read_arguments(request)
        if self.query_model and self._is_page:
            arguments["query"], bad_dates = _parse_link(self.query_model, list(request.query.items()))
            call = dataclasses.replace(call, bad_dates=bad_dates)
        # A page's filters ask this first, so that a mistake in one does not cost the page.
        if self._is_page and "Queuescope-Check-Only" in request.headers:
            if call.bad_dates:
                raise call.bad_dates[0]
            return web.Response(status=204)
        result = await self.function(call, **arguments)
        if isinstance(result, web.StreamResponse):
            return result
        status = (
            result.http_status() if isinstance(result, Output) and self.statuses[1:] else self.statuses[0]
        )
        if self.answer is None:
            return web.Response(status=status)
        return web.Response(
            body=self.answer.dump_json(result), status=status, content_type="application/json"
        )

    async def _read_arguments(self, request: web.Request) -> dict[str, Any]:
        arguments: dict[str, Any] = dict(self.path_model.parse(request.match_info))
        if self.takes_request:
            arguments["request"] = request
        if self.query_model and not self._is_page:
            arguments["query"] = parse_pairs(self.query_model, request.query.items())
        if self.form_model:
            text = (await _read_body(request)).decode(errors="surrogateescape")
            arguments["form"] = parse_pairs(self.form_model, parse_qsl(text, errors="surrogateescape"))
        if self.body_model:
            arguments["body"] = self.body_model.parse(await _read_json(request))
        # Ignoring a misplaced `dry_run` would do the very harm that the caller meant to preview.
        if self.path.startswith("/api/"):
            if not self.query_model:
                parse_pairs(Input, request.query.items())
            if not self.body_model and request.body_exists:
                Input.parse(await _read_json(request))
        return arguments


class Declaration:
    """`role=None` admits anonymous callers. `answers` is the model of a response built by hand."""

    def __init__(
        self,
        endpoints: list[Endpoint],
        method: str,
        path: str,
        *,
        role: Role | None,
        status: int | None = None,
        answers: type | None = None,
    ) -> None:
        self._endpoints = endpoints
        self.method, self.path, self.role, self.status, self.answers = method, path, role, status, answers

    def __call__(
        self, function: Callable[Concatenate[Call, _P], Awaitable[_R]]
    ) -> Callable[Concatenate[Call, _P], Awaitable[_R]]:
        self._endpoints.append(Endpoint(self, function))
        return function


class Endpoints:
    def __init__(self) -> None:
        self.endpoints: list[Endpoint] = []
        self.get = functools.partial(Declaration, self.endpoints, "GET")
        self.post = functools.partial(Declaration, self.endpoints, "POST")
        self.patch = functools.partial(Declaration, self.endpoints, "PATCH")
        self.delete = functools.partial(Declaration, self.endpoints, "DELETE")


def find_endpoints(package: ModuleType) -> list[Endpoint]:
    """Those of each module in the package that declares `routes`, in the order of the modules' names."""
    found = pkgutil.iter_modules(package.__path__, f"{package.__name__}.")
    modules = [importlib.import_module(each.name) for each in found]
    return [each for module in modules if hasattr(module, "routes") for each in module.routes.endpoints]


_I = TypeVar("_I", bound=Input)


def parse_pairs(model: type[_I], pairs: Iterable[tuple[str, str]]) -> _I:
    """Reads a query or a form. A blank value is absent, and only a list field may repeat."""
    values: dict[str, Any] = {}
    for name, value in pairs:
        field = model.model_fields.get(name)
        is_required_text = field and field.is_required() and field.annotation is str
        if not (value if is_required_text else value.strip()):
            continue
        kinds = (field.annotation, *get_args(field.annotation)) if field else ()
        if list in map(get_origin, kinds):
            values.setdefault(name, []).append(value)
            continue
        # Spaces can be part of a queue's name or a password.
        value = value.strip() if bool in kinds else value
        if values.setdefault(name, value) != value and field:
            raise InvalidInput(f"The field {name} is given twice, with different values.")
    return model.parse(values)


def _parse_link(model: type[_I], pairs: list[tuple[str, str]]) -> tuple[_I, list[InvalidField]]:
    """Reads a page's query without its bad dates, and gives what is wrong with each of those."""
    # Chat programs and mail add parameters of their own to a link.
    own = [(name, value) for name, value in pairs if name in model.model_fields]
    try:
        return parse_pairs(model, own), []
    except InvalidField as error:
        rest = [(name, value) for name, value in own if name != error.field]
        if error.field not in _DATE_FIELDS or rest == own:
            raise
        query, others = _parse_link(model, rest)
        return query, [error, *others]


async def _read_body(request: web.Request) -> bytes:
    try:
        return await request.read()
    except (web.RequestPayloadError, HttpProcessingError, ConnectionError):
        raise InvalidInput("The body is cut short, or is not encoded as its headers say.") from None


async def _read_json(request: web.Request) -> Any:
    body = (await _read_body(request)).removeprefix(codecs.BOM_UTF8).strip()
    try:
        return orjson.loads(body or b"{}")
    except orjson.JSONDecodeError as error:
        raise InvalidInput(
            f"The body is not valid UTF-8 JSON: {error.msg} at character {error.pos}."
        ) from None
