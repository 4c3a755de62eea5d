"""The plugin's one thread. It has a connection of its own, so a slow broker holds up nothing else."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from kombu import Producer

from queuescope_worker.features import Features, log
from queuescope_worker.links import connect, discard, exchange_for, is_redis
from queuescope_worker.outbox import Outbox
from queuescope_worker.pools import pool_kind
from queuescope_worker.stand_in import StandIn

_TURN_SECONDS = 0.1
# Redis cuts off a subscriber that falls 32 MB behind.
_BYTES_PER_SECOND = 8 * 1024 * 1024
# The connection has no heartbeat, so it is not left idle for a proxy to drop.
_IDLE_SECONDS = 30
_LONGEST_RETRY_SECONDS = 60
# Redis stores nothing for a subscriber, and ingest tries to subscribe again once a second.
_RESUBSCRIBE_SECONDS = 3
_FINISH_SECONDS = 2
_FORK_WAIT_SECONDS = 0.1


class Courier:
    def __init__(
        self, consumer: Any, features: Features, outbox: Outbox, chores: list[Callable[[], None]]
    ) -> None:
        self._consumer = consumer
        self._features = features
        self._outbox = outbox
        self._chores = chores
        self._stand_in = StandIn(consumer)
        self._connection: Any = None
        self._used_at = 0.0
        self._send_at = 0.0
        self._retry_at = 0.0
        self._retry_seconds = 0.5
        self._was_cut_off = False
        self._finishing = threading.Event()
        self._talking = threading.Lock()
        self._thread = threading.Thread(target=self._run, name="queuescope", daemon=True)
        self.trouble: str | None = None

    def start(self) -> None:
        if pool_kind(self._consumer.pool) == "prefork":
            os.register_at_fork(before=self._await_quiet)
        self._thread.start()

    def finish(self, **_: Any) -> None:
        self._finishing.set()
        self._thread.join(_FINISH_SECONDS)

    def _await_quiet(self) -> None:
        """A process forked in the middle of a TLS or DNS call could inherit that library's lock, held for ever.

        The forking thread keeps the interpreter from here to the fork, so the courier starts no new call.
        """
        if self._thread.is_alive() and self._talking.acquire(timeout=_FORK_WAIT_SECONDS):
            self._talking.release()

    def _run(self) -> None:
        while not self._finishing.is_set():
            for chore in self._chores:
                chore()
            self._talk()
            if not self._stand_in.mailbox:
                self._finishing.wait(_TURN_SECONDS)
        self._retry_at = self._send_at = 0
        self._talk()
        with suppress(Exception):
            self._hang_up()

    def _talk(self) -> None:
        if time.monotonic() < self._retry_at:
            return
        try:
            with self._talking:
                self._send()
            if "stand_in" in self._features and (self._stand_in.mailbox or self._stand_in.is_needed()):
                self._stand_in.serve(self._connected(), _TURN_SECONDS)
            if self._connection and time.monotonic() - self._used_at > _IDLE_SECONDS:
                with self._talking:
                    self._hang_up()
        except Exception as error:
            self._back_off(error)

    def _send(self) -> None:
        if self._was_cut_off and is_redis(self._consumer):
            self._connected()
            self._was_cut_off, self._send_at = False, time.monotonic() + _RESUBSCRIBE_SECONDS
        for lane in self._outbox.lanes:
            while (time.monotonic() >= self._send_at or self._finishing.is_set()) and (
                batch := lane.next_batch()
            ):
                exchange = exchange_for(self._consumer.app.conf.event_exchange, lane.purpose)
                Producer(self._connected().default_channel, auto_declare=False).publish(
                    batch,
                    exchange=exchange,
                    declare=[exchange],
                    content_type="application/json",
                    content_encoding="utf-8",
                    delivery_mode=1,
                    timeout=5,
                )
                lane.sent()
                earliest = max(self._send_at, time.monotonic() - 2 * _TURN_SECONDS)
                self._send_at = earliest + len(batch) / _BYTES_PER_SECOND
                self.trouble, self._retry_seconds = None, 0.5

    def _connected(self) -> Any:
        self._used_at = time.monotonic()
        self._connection = self._connection or connect(self._consumer)
        return self._connection

    def _hang_up(self) -> None:
        if self._connection:
            self._connection.release()
        self._connection = self._stand_in.mailbox = None

    def _back_off(self, error: Exception) -> None:
        if not self.trouble:
            log.warning("Queuescope's plugin cannot send, and will try again: %r", error)
        self.trouble = f"The plugin cannot send to the broker ({type(error).__name__}). See the worker's log."
        if self._connection:
            with suppress(Exception):
                discard(self._connection)
        self._connection = self._stand_in.mailbox = None
        self._was_cut_off = True
        self._retry_at = time.monotonic() + self._retry_seconds
        self._retry_seconds = min(2 * self._retry_seconds, _LONGEST_RETRY_SECONDS)
