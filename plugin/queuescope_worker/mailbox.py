"""A second listener on the worker's remote control, for the times when Celery's own is not served."""

from __future__ import annotations

import os
import socket
from contextlib import suppress
from typing import Any

from kombu import Consumer, Producer, Queue
from kombu.exceptions import KombuError

_REPLY_PREFIX = "queuescopereply"
_SPOKEN = ("json", "msgpack")


class Mailbox:
    def __init__(self, consumer: Any, connection: Any) -> None:
        self._hostname = consumer.hostname
        self._connection = connection
        self._channel = connection.channel()
        self._arrived: list[Any] = []
        exchange = consumer.app.control.mailbox.exchange
        name = f"queuescope.{os.getpid()}.{self._hostname}.{exchange.name}"
        queue = Queue(name, exchange, durable=False, exclusive=True, auto_delete=True)
        self._listener = Consumer(
            self._channel, [queue], no_ack=True, accept=_SPOKEN, on_message=self._arrived.append
        )
        self._listener.consume()

    def commands(self, wait_seconds: float) -> list[dict[str, Any]]:
        """Those that have come for this worker. Nothing is unpickled."""
        with suppress(socket.timeout):
            self._connection.drain_events(timeout=wait_seconds)
        commands = []
        while self._arrived:
            message = self._arrived.pop(0)
            with suppress(KombuError, AttributeError, TypeError):
                command = message.decode()
                if command.get("method") and self._hostname in (
                    command.get("destination") or [self._hostname]
                ):
                    commands.append(command)
        return commands

    def reply(self, command: dict[str, Any], answer: Any) -> None:
        Producer(self._channel).publish(
            {self._hostname: answer},
            exchange=command["reply_to"]["exchange"],
            routing_key=command["reply_to"]["routing_key"],
            headers={"ticket": command["ticket"]},
            serializer="json",
            timeout=5,
        )

    def close(self) -> None:
        self._listener.cancel()
        self._channel.close()


def is_from_queuescope(command: dict[str, Any]) -> bool:
    return str((command.get("reply_to") or {}).get("routing_key")).startswith(_REPLY_PREFIX)
