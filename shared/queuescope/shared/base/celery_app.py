"""Reads settings from a Celery app."""

import os
from collections.abc import Mapping
from typing import Any

from celery.app.utils import find_app
from kombu import Queue

from queuescope.shared.base.errors import InvalidInput
from queuescope.shared.base.masking import describe_error

_COPIED = (
    "broker_user",
    "broker_password",
    "broker_port",
    "broker_vhost",
    "broker_login_method",
    "broker_transport_options",
    "broker_use_ssl",
    "task_default_queue",
    "task_routes",
    "event_exchange",
    "event_queue_prefix",
    "control_exchange",
    "result_backend_transport_options",
)


def read_celery_app(name: str) -> dict[str, Any]:
    try:
        conf = find_app(name).conf
        values = {key: _plain(conf.get(key)) for key in _COPIED}
        # Tasks wait on the broker that workers read from. Without a read URL, this is broker_url.
        values["broker_url"] = conf.broker_read_url
        values["result_backend"] = conf.result_extended and _plain(conf.result_backend)
        values["task_queues"] = _plain(conf.task_queues)
    except Exception as error:
        raise InvalidInput(f"Cannot load the Celery app {name!r}: {describe_error(error)}") from None
    if isinstance(values["task_routes"], str):
        values["task_routes"] = None  # the dotted name of a router function
    return {key: value for key, value in values.items() if value}


def _plain(value: Any) -> Any:
    """Keeps what JSON can hold. Router functions become None, so they are never called."""
    if isinstance(value, Queue):
        return value.name
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | range):
        return [_plain(item) for item in value]
    return value if isinstance(value, str | int | float) else None
