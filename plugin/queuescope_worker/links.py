"""The plugin's own connections and exchanges. Other monitors listen on none of them."""

from __future__ import annotations

from typing import Any

from kombu import Exchange

_TIMEOUT_SECONDS = 5


def is_known_broker(consumer: Any) -> bool:
    return consumer.conninfo.transport.driver_name in ("redis", "py-amqp")


def is_redis(consumer: Any) -> bool:
    return bool(consumer.conninfo.transport.driver_name == "redis")


def connect(consumer: Any, timeout_seconds: float = _TIMEOUT_SECONDS) -> Any:
    """One attempt, at the server that the worker is using."""
    if is_redis(consumer):
        options = dict.fromkeys(("socket_timeout", "socket_connect_timeout"), timeout_seconds)
    else:
        options = dict.fromkeys(("read_timeout", "write_timeout"), timeout_seconds)
        options["confirm_publish"] = True
    source = consumer.connection or consumer.conninfo
    connection = source.clone(
        heartbeat=0, connect_timeout=timeout_seconds, transport_options=source.transport_options | options
    )
    connection.ensure_connection(max_retries=0)
    return connection


def discard(connection: Any) -> None:
    """Closes without the farewell, on which a broken or blocked connection would hang."""
    connection.collect(socket_timeout=0.1)


def exchange_for(namespace: str, purpose: str) -> Any:
    """A fanout stores nothing by itself, so with Queuescope away nothing piles up."""
    return Exchange(f"queuescope.{namespace}.{purpose}", "fanout", durable=True, delivery_mode=1)
