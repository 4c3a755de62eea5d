"""The OpenAPI 3.1 document, made from the endpoints' own types."""

import inspect
from collections.abc import Sequence
from http import HTTPStatus
from importlib.metadata import version
from typing import Any

from pydantic import BaseModel, TypeAdapter
from pydantic.json_schema import JsonSchemaMode

from queuescope.api.web.browsers import SESSION_COOKIE
from queuescope.api.web.endpoints import Endpoint

_Json = dict[str, Any]

_ERRORS = {
    400: "The input is invalid.",
    401: "No valid session, token or password was sent.",
    403: "The role is too low, or the write came from another site.",
    404: "The thing named does not exist.",
    409: "The present state does not allow this.",
    413: "The body is over 1 MB.",
    429: "There were too many attempts at a password.",
    503: "The database or the broker cannot answer now.",
}


class Error(BaseModel):
    detail: str


def build_document(endpoints: Sequence[Endpoint], url_prefix: str) -> _Json:
    documented = [each for each in endpoints if each.is_for_programs]
    types: list[tuple[Any, JsonSchemaMode, TypeAdapter[Any]]] = [(Error, "serialization", TypeAdapter(Error))]
    for endpoint in documented:
        inputs = (endpoint.path_model, endpoint.query_model, endpoint.body_model)
        types += [(model, "validation", TypeAdapter(model)) for model in inputs if model]
        if endpoint.answer:
            types.append((endpoint, "serialization", endpoint.answer))
    by_mode, definitions = TypeAdapter.json_schemas(types, ref_template="#/components/schemas/{model}")
    schemas = {key: schema for (key, _mode), schema in by_mode.items()}
    components: _Json = definitions["$defs"]

    paths: dict[str, _Json] = {}
    inlined: set[str] = set()
    for endpoint in documented:
        operation = _describe(endpoint, schemas)
        for place, model in (("path", endpoint.path_model), ("query", endpoint.query_model)):
            if model:
                name = schemas[model]["$ref"].rpartition("/")[2]
                operation["parameters"] += _parameters(place, components[name])
                if place == "path":
                    inlined.add(name)
        paths.setdefault(endpoint.path, {})[endpoint.method.lower()] = operation

    return {
        "openapi": "3.1.0",
        "info": {"title": "Queuescope", "version": version("queuescope")},
        "servers": [{"url": url_prefix or "/"}],
        "paths": paths,
        "components": {
            "schemas": {name: schema for name, schema in components.items() if name not in inlined},
            "responses": {
                HTTPStatus(status).name: {"description": text, "content": _as_json(schemas[Error])}
                for status, text in _ERRORS.items()
            },
            "securitySchemes": {
                "token": {"type": "http", "scheme": "bearer"},
                "session": {"type": "apiKey", "in": "cookie", "name": SESSION_COOKIE},
            },
        },
    }


def _describe(endpoint: Endpoint, schemas: dict[Any, _Json]) -> _Json:
    function = endpoint.function
    tag = function.__module__.rpartition(".")[2]
    access = f"Needs the {endpoint.role} role." if endpoint.role else "Needs no sign-in."
    text_type = "text/csv" if endpoint.path.endswith(".csv") else "text/plain"
    content = _as_json(schemas[endpoint]) if endpoint.answer else {text_type: {}}
    answer = {} if endpoint.has_no_content else {"content": content}
    responses: _Json = {
        str(code): {"description": HTTPStatus(code).phrase} | answer for code in endpoint.statuses
    }
    for code in _ERRORS:
        if endpoint.method != "GET" or code not in (413, 429):
            responses[str(code)] = {"$ref": f"#/components/responses/{HTTPStatus(code).name}"}
    operation: _Json = {
        "operationId": f"{tag}_{function.__name__}",
        "tags": [tag],
        "summary": function.__name__.replace("_", " ").capitalize(),
        "description": f"{inspect.getdoc(function) or ''}\n\n{access}".strip(),
        "security": [{"token": []}, {"session": []}] if endpoint.role else [],
        "parameters": [],
        "responses": responses,
    }
    if endpoint.body_model:
        operation["requestBody"] = {
            "required": any(field.is_required() for field in endpoint.body_model.model_fields.values()),
            "content": _as_json(schemas[endpoint.body_model]),
        }
    return operation


def _parameters(place: str, model_schema: _Json) -> list[_Json]:
    return [
        {"name": name, "in": place, "required": name in model_schema.get("required", ()), "schema": schema}
        for name, schema in model_schema["properties"].items()
    ]


def _as_json(schema: _Json) -> _Json:
    return {"application/json": {"schema": schema}}
