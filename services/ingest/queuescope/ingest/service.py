"""The ingest service: events in, runs out."""

import asyncio
import secrets
import socket
from contextlib import suppress

from queuescope.ingest.batch import Batch
from queuescope.ingest.clocks import Clocks
from queuescope.ingest.folding import BatchBuilder
from queuescope.ingest.plugin_lanes import PluginLanes
from queuescope.ingest.writer import Writer
from queuescope.shared.base.database import Database
from queuescope.shared.base.errors import DatabaseUnavailable
from queuescope.shared.base.resources import load_queries
from queuescope.shared.base.service import database_problem, in_background, repeat, serving_probes
from queuescope.shared.base.settings import Settings
from queuescope.shared.brokers import open_broker
from queuescope.shared.brokers.base import Broker
from queuescope.shared.brokers.ports.events import EventSource, Intake, buffer_name
from queuescope.shared.installation.attachment import STARTING, attached
from queuescope.shared.workers.topology import Topology

_MEGABYTE = 1024 * 1024
_queries = load_queries(__file__, "progress")


async def serve(settings: Settings) -> None:
    async with (
        open_broker(settings) as broker,
        Database(settings.require_database_url(), max_connections=2) as database,
    ):
        replica = IngestService(settings, database, broker)
        async with serving_probes(replica.problem, settings.host, settings.port):
            await replica.run()


class IngestService:
    def __init__(self, settings: Settings, database: Database, broker: Broker) -> None:
        self._settings = settings
        self._database = database
        self._broker = broker
        self._id = f"{socket.gethostname()}-{secrets.token_hex(3)}"
        self._builder = BatchBuilder(store_args=settings.store_args, clocks=Clocks(self._is_caught_up))
        self._writer = Writer(database)
        self._topology: Topology | None = None
        self._source: EventSource | None = None

    async def problem(self) -> str | None:
        if not self._broker.events:
            return None
        if self._source is None:
            return STARTING
        if self._writer.trouble.problem:
            return "Events cannot be stored. The service's log has the cause."
        if problem := await database_problem(self._database):
            return problem
        return None if self._source.is_ready() else "Not subscribed to the broker's events."

    async def run(self) -> None:
        async with attached(self._database, self._broker, needs_broker=True):
            await self._record()

    async def _record(self) -> None:
        if not (events := self._broker.events):
            await asyncio.Event().wait()
            return
        intake = await self._prepare_intake()
        async with self._writer, events.open_source(intake) as self._source:
            try:
                lanes = PluginLanes(self._settings, self._database, events, self._writer, intake.buffer_name)
                async with in_background(repeat("report_replica", 1, self._report), *lanes.jobs()):
                    await self._source.run()
            finally:
                await self._leave()

    def _is_caught_up(self) -> bool:
        lag_seconds = self._source.lag_seconds if self._source else None
        return lag_seconds is not None and lag_seconds < 2

    async def _prepare_intake(self) -> Intake[Batch]:
        while True:
            with suppress(DatabaseUnavailable):
                await self._learn_routes()
                installation = await self._database.fetchval(_queries["installation"])
                break
            await asyncio.sleep(1)
        megabytes = self._settings.event_buffer_megabytes
        return Intake(
            self._builder,
            self._writer.write,
            replica_id=self._id,
            buffer_name=buffer_name(installation),
            buffer_bytes=int(megabytes * _MEGABYTE) if megabytes else None,
            stored_until=self._stored_until,
        )

    async def _stored_until(self) -> float | None:
        while True:
            with suppress(DatabaseUnavailable):
                until: float | None = (await self._database.fetch(_queries["installation"]))[0][
                    "stored_until"
                ]
                return until
            await asyncio.sleep(1)

    async def _learn_routes(self) -> None:
        topology = await Topology.load(self._database)
        if topology and topology is not self._topology:
            self._topology, self._builder.routes = topology, topology.routes()
        await self._builder.inference.refresh(self._database)

    async def _report(self) -> None:
        source = self._source
        assert source
        await self._database.execute(
            _queries["report_replica"],
            self._id,
            source.role,
            source.subscribed,
            self._writer.events_written,
            source.buffered_events,
            source.lag_seconds,
            source.trouble.problem or self._writer.trouble.problem,
        )
        if notes := list(source.gap_notes):
            await self._database.execute(_queries["note_gaps"], *zip(*notes, strict=True))
            for note in notes:
                with suppress(ValueError):
                    source.gap_notes.remove(note)
        await self._learn_routes()

    async def _leave(self) -> None:
        with suppress(DatabaseUnavailable, TimeoutError):
            await asyncio.wait_for(self._database.execute(_queries["remove_replica"], self._id), 1)
