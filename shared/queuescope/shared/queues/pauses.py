"""Pausing a queue: telling its workers to stop consuming, and later telling the same ones to start again.

The API and the sampler both do this. Commands go out under a lock on the queue, and only if the stored pause
still calls for them, so a late "stop" cannot follow a resume. A worker is recorded before it is stopped, and
forgotten only once it consumes again, so a crash in between leaves none stranded.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager
from datetime import datetime
from typing import NamedTuple

from queuescope.shared.base.database import Connection, Database
from queuescope.shared.base.resources import load_queries
from queuescope.shared.brokers.base import Broker
from queuescope.shared.brokers.ports.capability import require
from queuescope.shared.brokers.ports.control import Command
from queuescope.shared.workers.polls import poll_workers
from queuescope.shared.workers.reports import ConsumedQueue, WorkerReport

Reports = Mapping[str, WorkerReport]

_CONFIRM_SECONDS = 2.5
# Uptime is rounded, and a report may be a poll old.
_UPTIME_ERROR_SECONDS = 3

_queries = load_queries(__file__, "pauses")


class StoppedConsumer(NamedTuple):
    worker: str
    declaration: ConsumedQueue
    stopped_at: datetime
    stopped_seconds: float


def consumers_of(queue: str, reports: Reports) -> dict[str, ConsumedQueue]:
    return {
        name: each for name, report in reports.items() for each in report.queues or () if each.name == queue
    }


async def count_let_through(database: Database, queue: str) -> int:
    """The recorded runs of a paused queue that workers have received since the pause began."""
    return int(await database.fetchval(_queries["count_let_through"], queue))


class PauseRecord:
    """A queue's stored pause, while its lock is held."""

    def __init__(self, connection: Connection, queue: str) -> None:
        self.connection = connection
        self._queue = queue

    async def is_paused(self) -> bool:
        return bool(await self.connection.fetchval(_queries["is_paused"], self._queue))

    async def begin(self, username: str) -> bool:
        """False when it was paused already."""
        return bool(await self.connection.fetchval(_queries["begin"], self._queue, username))

    async def end(self) -> bool:
        """False when it was not paused."""
        return bool(await self.connection.fetchval(_queries["end"], self._queue))

    async def note(self, consumers: Mapping[str, ConsumedQueue]) -> None:
        declarations = [each.model_dump_json() for each in consumers.values()]
        await self.connection.execute(_queries["note_consumers"], self._queue, list(consumers), declarations)

    async def stopped(self) -> list[StoppedConsumer]:
        rows = await self.connection.fetch(_queries["list_consumers"], self._queue)
        return [StoppedConsumer(row[0], ConsumedQueue(**row[1]), row[2], row[3]) for row in rows]

    async def forget(self, consumers: Collection[StoppedConsumer]) -> None:
        names, times = [each.worker for each in consumers], [each.stopped_at for each in consumers]
        await self.connection.execute(_queries["forget_consumers"], self._queue, names, times)


class Pauses:
    def __init__(self, database: Database, broker: Broker) -> None:
        self._database = database
        self._broker = broker
        self._control = require(broker.control)

    async def unsettled(self) -> dict[str, bool]:
        """The paused queues (True), and resumed ones with workers still to start again (False)."""
        return {row["queue"]: row["paused"] for row in await self._database.fetch(_queries["list_unsettled"])}

    async def paused(self) -> list[str]:
        return [queue for queue, is_paused in (await self.unsettled()).items() if is_paused]

    @asynccontextmanager
    async def locked(self, queue: str) -> AsyncIterator[PauseRecord]:
        async with self._database.transaction() as connection:
            await connection.execute(_queries["lock"], queue)
            yield PauseRecord(connection, queue)

    async def stop(self, queue: str, consumers: Mapping[str, ConsumedQueue], *, waits: bool = True) -> None:
        """Does nothing unless the queue is paused."""
        async with self.locked(queue) as record:
            if not await record.is_paused():
                return
            await record.note(consumers)
        async with self.locked(queue) as record:
            if await record.is_paused():
                # Never to all workers: one that was not recorded would not be resumed.
                send = self._control.ask if waits else self._control.tell
                await send(Command("cancel_consumer", {"queue": queue}, list(consumers)))

    async def restart(self, queue: str, names: Collection[str]) -> tuple[set[str], set[str]]:
        """Starts those of the named workers that a pause stopped, unless the queue is paused.

        Returns the workers that consume again, and those that need no resume since they have restarted.
        """
        reports = (await poll_workers(self._broker, destination=names)).reports
        async with self.locked(queue) as record:
            if await record.is_paused():
                return set(), set()
            stopped = [each for each in await record.stopped() if each.worker in names]
            replaced = [each for each in stopped if _is_replaced(each, reports.get(each.worker))]
            await record.forget(replaced)
            owed = [each for each in stopped if each not in replaced]
            await asyncio.gather(*map(self._control.ask, _add_commands(queue, owed)))
        # This includes any that the sampler started a moment ago.
        answering = reports.keys() - {each.worker for each in replaced}
        started = await self.confirm(queue, answering, consuming=True)
        async with self.locked(queue) as record:
            if not await record.is_paused():
                await record.forget([each for each in owed if each.worker in started])
        return started, {each.worker for each in replaced}

    async def confirm(self, queue: str, names: Collection[str], *, consuming: bool) -> set[str]:
        """The workers seen in the wanted state. A worker says "ok" before it acts, so that proves nothing."""
        waiting, ends = set(names), time.monotonic() + _CONFIRM_SECONDS
        while waiting and time.monotonic() < ends:
            await asyncio.sleep(0.05)
            poll = await poll_workers(self._broker, destination=waiting)
            waiting -= {
                name
                for name, report in poll.reports.items()
                if report.queues is not None and (queue in report.queue_names) == consuming
            }
        return set(names) - waiting


def _is_replaced(stopped: StoppedConsumer, report: WorkerReport | None) -> bool:
    """A new process has its name and was never stopped, so it consumes what it was started with."""
    uptime = report.uptime_seconds if report else None
    return uptime is not None and uptime + _UPTIME_ERROR_SECONDS < stopped.stopped_seconds


def _add_commands(queue: str, consumers: Collection[StoppedConsumer]) -> list[Command]:
    groups: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for each in consumers:
        declared = each.declaration
        groups[declared.exchange, declared.exchange_type, declared.routing_keys[0]].append(each.worker)
    return [
        Command(
            "add_consumer",
            {"queue": queue, "exchange": exchange, "exchange_type": kind, "routing_key": routing_key},
            names,
        )
        for (exchange, kind, routing_key), names in groups.items()
    ]
