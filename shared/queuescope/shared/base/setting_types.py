"""Reads settings that the environment can give only as text: tables, lists and addresses."""

import re
from typing import Annotated, Any

import orjson
from pydantic import AfterValidator, BeforeValidator
from yarl import URL


def _from_json(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    try:
        return orjson.loads(value.lower() if value.lower() in ("true", "false") else value)
    except orjson.JSONDecodeError as error:
        raise ValueError(f"it is not valid JSON ({error.msg} at character {error.pos})") from None


def _as_list(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if value.startswith("["):
        return _from_json(value)
    return [part.strip() for part in re.split(r"[,\n]", value) if part.strip()]


def _as_web_address(typed: str) -> str:
    url = URL(typed)
    if url.scheme not in ("http", "https") or not url.host or url.query_string or url.fragment or url.user:
        raise ValueError("it must look like https://host or https://host/path")
    return str(url).rstrip("/")


JsonText = BeforeValidator(_from_json)
ListText = BeforeValidator(_as_list)
WebAddress = Annotated[str, AfterValidator(_as_web_address)]
