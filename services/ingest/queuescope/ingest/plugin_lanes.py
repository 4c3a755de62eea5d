"""Stores what the worker plugin sends beside Celery's events: notes about runs, and whole messages."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import suppress
from functools import partial
from math import isfinite
from typing import Any

import asyncpg
import structlog

from queuescope.ingest.folding import BatchBuilder
from queuescope.ingest.writer import Writer
from queuescope.shared.base.database import Database
from queuescope.shared.base.errors import BrokerUnavailable
from queuescope.shared.base.masking import displayable
from queuescope.shared.base.resources import load_queries
from queuescope.shared.base.service import Trouble, repeat
from queuescope.shared.base.settings import Settings
from queuescope.shared.brokers.ports.events import Events, Keep, Lane
from queuescope.shared.protocol.composing import may_be_in_chord, priority_of
from queuescope.shared.protocol.messages import UNREADABLE, label, moment
from queuescope.shared.runs.kept_messages import KeptMessage, keep_messages, pack_message

_RECONNECT_SECONDS = 2
_LARGEST_NUMBER = 2**31 - 1
_PARTS = {"content-type", "content-encoding"}

_queries = load_queries(__file__, "plugin_lanes")
_log = structlog.get_logger()


class PluginLanes:
    def __init__(
        self, settings: Settings, database: Database, events: Events, writer: Writer, buffer: str
    ) -> None:
        self._store_args = settings.store_args
        self._database = database
        self._events = events
        self._writer = writer
        self._buffer = buffer
        self._trouble = Trouble("keep_plugin_news")

    def jobs(self) -> Iterator[Coroutine[Any, Any, None]]:
        yield self._hear("notes", self._keep_notes)
        yield self._hear("messages", self._keep_messages) if self._store_args else self._ignore_messages()

    async def _hear(self, lane: Lane, keep: Keep) -> None:
        await repeat(
            f"hear_{lane}", _RECONNECT_SECONDS, partial(self._events.hear_plugin, self._buffer, lane, keep)
        )

    async def _ignore_messages(self) -> None:
        while True:
            with suppress(BrokerUnavailable):
                await self._events.ignore_plugin(self._buffer, "messages")
                return
            await asyncio.sleep(_RECONNECT_SECONDS)

    async def _keep_notes(self, bodies: list[bytes]) -> None:
        builder, states = BatchBuilder(store_args=self._store_args), []
        for note in _events_in(bodies):
            with suppress(*UNREADABLE, OSError):
                if note["type"] == "queuescope-progress":
                    states.append(self._state(note))
                else:
                    builder.add(note)
        batch = builder.take()
        batch.events = 0  # that count is of Celery's events
        await self._writer.write(batch)
        if latest := {state[0]: state for state in sorted(states, key=lambda state: state[:2])}:
            columns = list(zip(*latest.values(), strict=True))
            await self._persist(partial(self._database.execute, _queries["note_states"], *columns))

    def _state(self, note: dict[str, Any]) -> tuple[Any, ...]:
        meta = displayable(str(note["meta"])) if self._store_args and note.get("meta") is not None else None
        numbers = (_number(note.get(name)) for name in ("current", "total"))
        return (
            label(note["uuid"]),
            moment(float(note["timestamp"])),
            displayable(str(note["state"]), 100),
            meta,
            *numbers,
        )

    async def _keep_messages(self, bodies: list[bytes]) -> None:
        messages = []
        for event in _events_in(bodies):
            with suppress(*UNREADABLE):
                messages.append(_kept_message(event))
        if messages:
            await self._persist(partial(keep_messages, self._database, messages))

    async def _persist(self, write: Callable[[], Awaitable[object]]) -> None:
        while True:
            try:
                await write()
            except asyncpg.DataError as error:
                _log.warning("plugin_news_refused", error=type(error).__name__)
            except Exception as error:
                self._trouble.report(error)
                await asyncio.sleep(0.5)
                continue
            self._trouble.clear()
            return


def _events_in(bodies: list[bytes]) -> Iterator[Any]:
    for body in bodies:
        with suppress(*UNREADABLE):
            yield from json.loads(body)


def _number(value: Any) -> float | None:
    return float(value) if isinstance(value, int | float) and isfinite(value) else None


def _kept_message(event: dict[str, Any]) -> KeptMessage:
    """Raises for a message that could not be sent again."""
    envelope, sent_at = event["message"], float(event["timestamp"])
    retries, size = (min(max(int(event[name]), 0), _LARGEST_NUMBER) for name in ("retries", "size"))
    if not isfinite(sent_at) or (envelope is not None and not _is_whole(envelope)):
        raise ValueError
    in_chord, packed = (may_be_in_chord(envelope), pack_message(envelope)) if envelope else (False, None)
    queue = label(event["queue"]) if event.get("queue") else None
    return KeptMessage(label(event["uuid"]), sent_at, retries, size, in_chord, queue, packed)


def _is_whole(envelope: Any) -> bool:
    priority_of(envelope)
    return (
        isinstance(envelope["body"], str)
        and isinstance(envelope["headers"], dict)
        and envelope.keys() >= _PARTS
    )
