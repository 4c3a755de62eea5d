"""Reads the arguments that `result_extended` stores. Only JSON and MessagePack are decoded."""

import asyncio
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import msgpack

from queuescope.api.web.context import Context, Kept
from queuescope.shared.base.errors import Unavailable
from queuescope.shared.base.masking import mask_url
from queuescope.shared.base.settings import Settings
from queuescope.shared.protocol.messages import UNREADABLE

_READ_SECONDS = 20
_IDS_PER_CALL = 100


class StoredCall(NamedTuple):
    task_name: str
    args: list[Any]
    kwargs: dict[str, Any]
    has_succeeded: bool
    size_bytes: int


async def read_calls(context: Context, task_ids: Sequence[str]) -> dict[str, StoredCall]:
    url = context.settings.result_backend
    if not (url and task_ids):
        return {}
    try:
        async with asyncio.timeout(_READ_SECONDS):
            return await asyncio.to_thread(_read, context, task_ids)
    except Exception as error:
        # Each backend's driver has errors of its own, whose text can quote the URL.
        raise Unavailable(
            f"Cannot read the result backend at {mask_url(url)}: {type(error).__name__}."
        ) from None


def _open(settings: Settings) -> Any:
    """None for a backend that is no key-value store. Celery's class for a SQL database unpickles what it reads."""
    # Importing Celery costs a tenth of a second and 20 MB, and most installations never get here.
    from celery import Celery
    from celery.app.backends import by_url
    from celery.backends.base import BaseKeyValueStoreBackend

    if (settings.result_backend or "").startswith(("db+", "database", "django-", "rpc")):
        return None
    app = Celery(set_as_current=False, fixups=[])
    app.conf.update(
        result_backend_transport_options=settings.result_backend_transport_options,
        redis_socket_timeout=_READ_SECONDS / 2,
        redis_socket_connect_timeout=_READ_SECONDS / 4,
    )
    kind, url = by_url(settings.result_backend, app.loader)
    return kind(app=app, url=url) if issubclass(kind, BaseKeyValueStoreBackend) else None


_backend: Kept[Any] = Kept(lambda context: _open(context.settings))


def is_unreadable(context: Context) -> bool:
    """Known only after a read."""
    return _backend in context.kept and _backend(context) is None


def _read(context: Context, task_ids: Sequence[str]) -> dict[str, StoredCall]:
    backend = _backend(context)
    calls: dict[str, StoredCall] = {}
    for start in range(0, len(task_ids) if backend else 0, _IDS_PER_CALL):
        some = task_ids[start : start + _IDS_PER_CALL]
        stored = _get(backend, [backend.get_key_for_task(task_id) for task_id in some])
        calls |= {task_id: call for task_id, raw in zip(some, stored, strict=True) if (call := _decoded(raw))}
    return calls


def _get(backend: Any, keys: list[Any]) -> list[Any]:
    with suppress(NotImplementedError):
        found = backend.mget(keys)
        return [found.get(key) for key in keys] if isinstance(found, Mapping) else list(found)
    return [backend.get(key) for key in keys]


def _decoded(raw: bytes | str | None) -> StoredCall | None:
    """kombu's marks for dates and decimals stay as they are, for the worker to read."""
    if not raw:
        return None
    with suppress(*UNREADABLE):
        is_json = raw[:1] in ("{", b"{")
        meta = json.loads(raw) if is_json else msgpack.unpackb(raw)
        name, args, kwargs = meta["name"], meta["args"], meta["kwargs"]
        if isinstance(name, str) and isinstance(args, list) and isinstance(kwargs, dict):
            return StoredCall(name, args, kwargs, meta["status"] == "SUCCESS", len(raw))
    return None
