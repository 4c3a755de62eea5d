"""Finds the serializers that workers accept. Only asking shows that, and each wrong try logs a traceback."""

import asyncio
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple, get_args

from queuescope.shared.base.clock import now
from queuescope.shared.base.database import Database
from queuescope.shared.brokers.base import Broker
from queuescope.shared.brokers.ports.capability import require
from queuescope.shared.brokers.ports.control import Command, Control, Dialect, Replies, Serializer
from queuescope.shared.workers.reports import Worker, WorkerReport, load_workers

SERIALIZERS: tuple[Serializer, ...] = get_args(Serializer)
_PROBE_SECONDS = 3.0
# A worker that has sent a second heartbeat has its main loop running.
_STARTING = timedelta(seconds=1.5)
_BEATING = timedelta(seconds=5)
_FIRST_RETRY_SECONDS = 600
_UNANSWERED_POLLS = 3


def why_unasked(control: Control) -> str | None:
    """Set when any question would make some worker log a traceback."""
    if control.dialect.shared or control.reaches_singly:
        return None
    return (
        "Workers are not asked: no serializer that Queuescope speaks is in the accept_content of all of them, "
        "and on this broker each would log every command that it refuses. Add 'json' to accept_content."
    )


def choose_dialect(accepted: Mapping[str, Collection[Serializer]], current: Dialect) -> Dialect:
    for serializer in (current.shared or "json", *SERIALIZERS):
        if all(serializer in each for each in accepted.values()):
            return Dialect(serializer)
    return Dialect(
        None, {name: next((s for s in SERIALIZERS if s in each), None) for name, each in accepted.items()}
    )


async def ping(control: Control, serializer: Serializer, names: Collection[str] | None = None) -> Replies:
    return await control.ask(Command("ping", {}, names, serializer), _PROBE_SECONDS)


class _Known(NamedTuple):
    online_at: datetime | None
    accepts: frozenset[Serializer]


class DialectFinder:
    def __init__(self, database: Database, broker: Broker, silence_seconds: float) -> None:
        self._database = database
        self._broker = broker
        self._silence_seconds = silence_seconds
        self._known: dict[str, _Known] | None = None
        self._unanswered_polls = 0
        self._retry_seconds = _FIRST_RETRY_SECONDS
        self._retry_at = time.monotonic() + _FIRST_RETRY_SECONDS

    @property
    def _control(self) -> Control:
        return require(self._broker.control)

    async def find(
        self,
        reports: Mapping[str, WorkerReport],
        workers: Sequence[Worker],
        *,
        unanswered: int | None,
        is_consumed: bool,
    ) -> Dialect:
        """After a poll. `unanswered` counts those who heard it and kept silent, where the broker says."""
        current, by_name = self._control.dialect, {worker.name: worker for worker in workers}
        known = self._remembered(by_name)

        def note(name: str, accepts: Iterable[Serializer]) -> None:
            known[name] = _Known(by_name[name].online_at if name in by_name else None, frozenset(accepts))

        for name, report in reports.items():
            note(name, {current.shared or current.by_worker.get(name) or "json", *_configured(report)})
        arrivals = [w for w in workers if w.name not in known and w.is_online(self._silence_seconds)]
        strangers = [worker.name for worker in arrivals if _should_have_answered(worker)]
        if why_unasked(self._control):
            found = await self._retry_when_due()
        elif strangers and unanswered != 0:
            found = await self._probe(strangers)
        else:
            is_nobody_known = not (known or arrivals or any(worker.report for worker in workers))
            found = await self._probe_blindly(
                is_nobody_known and bool(is_consumed if unanswered is None else unanswered)
            )
        for name, accepts in found.items():
            note(name, accepts)
        dialect = choose_dialect({name: each.accepts for name, each in known.items()}, current)
        if dialect.shared is None and self._control.reaches_singly:
            # No broadcast will reach a new worker, so it has to be named.
            dialect.by_worker.update({w.name: "json" for w in arrivals if w.name not in known})
        return dialect

    def _remembered(self, workers: Mapping[str, Worker]) -> dict[str, _Known]:
        """Without the workers that have left or restarted."""
        if self._known is None:
            self._known = {
                name: _Known(workers[name].online_at, frozenset([spoken] if spoken else []))
                for name, spoken in self._control.dialect.by_worker.items()
                if name in workers and (spoken is None or workers[name].report)
            }
        is_unasked = why_unasked(self._control) is not None

        def is_there(worker: Worker) -> bool:
            is_solo = (
                worker.report is not None and worker.report.pool == "solo" and worker.silent_seconds < 3600
            )
            may_be_silent = is_solo or (is_unasked and worker.heard_at is None)
            return worker.is_online(float("inf") if may_be_silent else self._silence_seconds)

        self._known = {
            name: each
            for name, each in self._known.items()
            if name in workers
            and each.online_at in (None, workers[name].online_at)
            and is_there(workers[name])
        }
        return self._known

    async def _probe(self, names: list[str]) -> dict[str, list[Serializer]]:
        began_at = now()
        groups = [[name] for name in names] if self._control.reaches_singly else [names]
        found: dict[str, list[Serializer]] = {}
        for each in await asyncio.gather(*map(self._probe_group, groups)):
            found |= each
        # Silence is a refusal only from a worker whose main loop was running meanwhile.
        beating = {
            worker.name
            for worker in await load_workers(self._database, self._silence_seconds)
            if worker.heard_at and worker.heard_at > began_at + _STARTING and not worker.said_goodbye
        }
        return {name: accepts for name, accepts in found.items() if accepts or name in beating}

    async def _probe_group(self, names: list[str]) -> dict[str, list[Serializer]]:
        found: dict[str, list[Serializer]] = {}
        for serializer in sorted(
            SERIALIZERS, key=lambda each: each != (self._control.dialect.shared or "json")
        ):
            if left := [name for name in names if name not in found]:
                replies = await ping(self._control, serializer, left)
                # A pickled reply names nobody, but shows that the command was taken.
                all_took_it = len(replies.by_worker) + replies.unreadable >= len(left)
                found |= {name: [serializer] for name in (left if all_took_it else replies.by_worker)}
        return {name: found.get(name, []) for name in names}

    async def _probe_blindly(self, is_unanswered: bool) -> dict[str, list[Serializer]]:
        """Somebody is connected, sends no heartbeats and has never answered. This is tried once."""
        self._unanswered_polls = self._unanswered_polls + 1 if is_unanswered else 0
        if self._unanswered_polls != _UNANSWERED_POLLS:
            return {}
        other = next(each for each in SERIALIZERS if each != self._control.dialect.shared)
        return {name: [other] for name in (await ping(self._control, other)).by_worker}

    async def _retry_when_due(self) -> dict[str, list[Serializer]]:
        """Ever more seldom, in case a worker was only slow, or has remote control off."""
        if time.monotonic() < self._retry_at:
            return {}
        self._retry_seconds *= 4
        self._retry_at = time.monotonic() + self._retry_seconds
        replies = await ping(self._control, "json")
        all_took_it = len(replies.by_worker) + replies.unreadable >= (replies.listeners or 0)
        return {name: ["json"] for name in ((self._known or {}) if all_took_it else replies.by_worker)}


def _configured(report: WorkerReport) -> set[Serializer]:
    """An entry is a serializer's name or its content type."""
    entries = (report.config.accept_content if report.config else None) or ()
    return {each for each in SERIALIZERS if any(entry.endswith(each) for entry in entries)}


def _should_have_answered(worker: Worker) -> bool:
    if worker.heard_at is None or now() - worker.heard_at > _BEATING:
        return False
    heard_by_its_clock = worker.heard_at + timedelta(seconds=worker.clock_offset_seconds)
    return worker.online_at is None or heard_by_its_clock - worker.online_at > _STARTING
