"""The ingest service: events in, runs out."""

import asyncio
import gc
import secrets
import socket
from contextlib import AsyncExitStack, suppress

from queuescope.ingest.batch import Folder
from queuescope.ingest.source import EventSource
from queuescope.ingest.writer import Writer
from queuescope.shared.base.database import Database
from queuescope.shared.base.errors import DatabaseUnavailable, InvalidInput
from queuescope.shared.base.resources import load_queries
from queuescope.shared.base.service import Trouble, in_background, repeat, serving_probes, wait_for_schema
from queuescope.shared.base.settings import Settings
from queuescope.shared.brokers import open_broker
from queuescope.shared.brokers.address import parse_broker_url
from queuescope.shared.brokers.base import Broker
from queuescope.shared.workers.topology import Topology

_MEGABYTE = 1024 * 1024
_queries = load_queries(__file__, "progress")


async def serve(settings: Settings) -> None:
    # Folding makes many short-lived tuples and no cycles; at the default threshold collecting them is costly.
    gc.set_threshold(100_000)
    async with (
        open_broker(settings) as broker,
        Database(settings.require_database_url(), max_connections=2) as database,
    ):
        replica = Replica(settings, database, broker)
        async with serving_probes(replica.problem, settings.host, settings.port):
            await replica.run()


class Replica:
    def __init__(self, settings: Settings, database: Database, broker: Broker) -> None:
        self._settings = settings
        self._database = database
        self._broker = broker
        self._id = f"{socket.gethostname()}-{secrets.token_hex(3)}"
        self._folder = Folder(store_args=settings.store_args)
        self._topology: Topology | None = None
        self._source: EventSource | None = None

    async def problem(self) -> str | None:
        if not self._broker.control:
            return None
        if self._source is None:
            return "Waiting for the database."
        return None if self._source.is_ready() else "Not subscribed to the broker's events."

    async def run(self) -> None:
        await wait_for_schema(self._database, Trouble("migrate"))
        if not self._broker.control:
            await asyncio.Event().wait()  # this transport carries no events
        async with AsyncExitStack() as stack:
            self._source = await self._open_source(stack)
            stack.push_async_callback(self._leave)
            await stack.enter_async_context(in_background(repeat("report_replica", 1, self._report)))
            await self._source.run()

    async def _open_source(self, stack: AsyncExitStack) -> EventSource:
        while True:
            with suppress(DatabaseUnavailable):
                await self._learn_routes()
                installation, stored_until = (await self._database.fetch(_queries["installation"]))[0]
                break
            await asyncio.sleep(1)
        settings, broker = self._settings, self._broker
        writer = await stack.enter_async_context(Writer(self._database))
        name = f"queuescope.events.{installation}"
        # Each transport's driver costs tens of megabytes, so only the one in use is imported.
        if broker.transport == "amqp":
            from queuescope.ingest.rabbitmq_source import RabbitSource
            from queuescope.shared.brokers.rabbitmq.link import RabbitLink

            return RabbitSource(
                self._folder,
                writer,
                RabbitLink(broker.address, "ingest"),
                exchange=settings.event_exchange,
                queue=name,
                cap_bytes=int((settings.event_buffer_megabytes or 512) * _MEGABYTE),
                stored_until=stored_until,
            )
        from queuescope.ingest.redis_source import RedisSource
        from queuescope.ingest.redis_stream import EventStream
        from queuescope.shared.brokers.redis.broker import RedisBroker
        from queuescope.shared.brokers.redis.link import RedisLink

        assert isinstance(broker, RedisBroker)
        bus = broker.link
        if settings.bus_url:
            address = parse_broker_url(settings.bus_url)
            if address.transport != "redis":
                raise InvalidInput("The setting bus_url must be a Redis URL.")
            bus = RedisLink(address, {})
            stack.push_async_callback(bus.close)
        cap_bytes = int((settings.event_buffer_megabytes or 64) * _MEGABYTE)
        return RedisSource(
            self._folder, writer, broker, EventStream(bus, broker.keys.layout.key(name), self._id, cap_bytes)
        )

    async def _learn_routes(self) -> None:
        topology = await Topology.load(self._database)
        if topology and topology is not self._topology:
            self._topology, self._folder.routes = topology, topology.routes()

    async def _report(self) -> None:
        source = self._source
        assert source
        await self._database.execute(
            _queries["report_replica"],
            self._id,
            source.role,
            source.subscribed,
            source.writer.events_written,
            source.buffered_events,
            source.lag_seconds,
            source.trouble.problem or source.writer.trouble.problem,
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
