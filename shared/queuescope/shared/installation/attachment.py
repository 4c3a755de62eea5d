"""What a service does before it touches the broker, and keeps doing while it runs."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import structlog

from queuescope.shared.base.database import Database
from queuescope.shared.base.errors import BrokerUnavailable, Conflict, Unavailable
from queuescope.shared.base.resources import load_queries
from queuescope.shared.base.service import Trouble, in_background, wait_for_schema
from queuescope.shared.brokers.base import Broker
from queuescope.shared.brokers.ports.identity import PRESENCE_LAPSE_SECONDS, Place
from queuescope.shared.installation.copies import COPY_NOTICE, settle_origin
from queuescope.shared.installation.recognition import Likeness, recognise, require_own_broker
from queuescope.shared.installation.record import Installation, note_broker

STARTING = "Waiting for the database, or for the broker to show that it belongs to this database."
_BEAT_SECONDS = 8
_MARK_SECONDS = 120
_SILENCE_SECONDS = PRESENCE_LAPSE_SECONDS / 2

_queries = load_queries(__file__, "services")
_log = structlog.get_logger()


@asynccontextmanager
async def attached(
    database: Database, broker: Broker, *, needs_broker: bool = False
) -> AsyncIterator[Installation]:
    """Migrates, refuses another broker and sets a copy apart. Ends the block if the installation changes."""
    installation = await _wait_to_attach(database, broker, needs_broker)
    if installation.copy_of:
        _log.warning("running_as_copy", detail=COPY_NOTICE)
    keeper = _Keeper(database, broker, installation.id)
    try:
        async with asyncio.timeout(None) as interruption, in_background(keeper.run(interruption)):
            await keeper.has_begun.wait()
            yield installation
    except TimeoutError:
        if not interruption.expired():
            raise
        raise Unavailable("The database now has another installation or broker. Start again.") from None
    finally:
        await keeper.leave()


async def attach(database: Database, broker: Broker, *, needs_broker: bool = True) -> Installation:
    installation = await Installation.load(database)
    likeness = await require_own_broker(installation, broker.identity)
    try:
        if likeness is Likeness.MARKED and installation.broker_place:
            # A copy is about to get an id of its own, which has no mark yet.
            await note_broker(database, broker.identity)
        installation = await settle_origin(database, broker.identity)
        if installation.predates_marks:
            # Before ingest replaces the event buffer by which the other services would know the broker.
            await broker.ping()
            await note_broker(database, broker.identity)
    except BrokerUnavailable:
        if needs_broker:
            raise
        # The dashboard and alerts matter most in an outage. The rest is settled when the broker is back.
        return await Installation.load(database)
    return installation


async def require_stopped(database: Database) -> None:
    if await database.fetchval(_queries["any"], _SILENCE_SECONDS):
        raise Conflict(
            "Queuescope is running on this database. Stop it first. "
            f"A service that was killed counts as running for {_SILENCE_SECONDS:.0f} seconds."
        )


async def _wait_to_attach(database: Database, broker: Broker, needs_broker: bool) -> Installation:
    trouble = Trouble("attach")
    while True:
        await wait_for_schema(database, Trouble("migrate"))
        try:
            installation = await attach(database, broker, needs_broker=needs_broker)
        except Unavailable as error:
            trouble.report(error)
            await asyncio.sleep(1)
        else:
            trouble.clear()
            return installation


class _Keeper:
    """Of all an installation's services, one keeps its mark and its presence on the broker.

    Whatever takes over the broker's address counts as the broker, since the workers have followed it too.
    """

    def __init__(self, database: Database, broker: Broker, installation_id: str) -> None:
        self.has_begun = asyncio.Event()
        self._database = database
        self._broker = broker
        self._identity = broker.identity
        self._installation_id = installation_id
        self._service_id = secrets.token_hex(8)
        self._marked_at: float | None = None
        self._other_address: Place | None = None

    async def run(self, interruption: asyncio.Timeout) -> None:
        trouble = Trouble("keep_presence")
        while True:
            try:
                if not await self._beat():
                    interruption.reschedule(0)
                    return
                trouble.clear()
            except Exception as error:
                trouble.report(error)
                if not isinstance(error, BrokerUnavailable):
                    # The database may have failed over, and services that reach the new one wait for this.
                    await self._end_presence()
            finally:
                self.has_begun.set()
            await asyncio.sleep(_BEAT_SECONDS)

    async def leave(self) -> None:
        await self._end_presence()
        with suppress(Unavailable, TimeoutError):
            await asyncio.wait_for(self._database.execute(_queries["remove"], self._service_id), 1)

    async def _beat(self) -> bool:
        """False once the database belongs to another installation or broker."""
        database, identity = self._database, self._identity
        async with asyncio.timeout(_BEAT_SECONDS), database.transaction() as connection:
            await connection.execute(_queries["lock"])
            is_keeper = await connection.fetchval(_queries["report"], self._service_id, _SILENCE_SECONDS)
            installation = await Installation.load(connection)
        if not await self._has_own_broker(installation):
            return False
        if not installation.is_on_noted_server:
            if self._marked_at is not None and not installation.is_restored_dump:
                # The presence is ours, so the database was restarted or failed over.
                await installation.note_database(database)
            elif is_keeper or installation.is_restored_dump:
                self.has_begun.set()
                installation = await settle_origin(database, identity)
        if installation.id != self._installation_id:
            return False
        if is_keeper:
            await self._keep_presence()
        else:
            await self._end_presence()
        return True

    async def _has_own_broker(self, installation: Installation) -> bool:
        """A service with another broker may have claimed a new database first."""
        known = installation.broker_place
        if known is None or known.overlaps(self._identity.place) or known == self._other_address:
            return True
        if not await recognise(installation, self._identity):
            return False
        self._other_address = known
        return True

    async def _keep_presence(self) -> None:
        is_fresh = self._marked_at is not None and time.monotonic() - self._marked_at < _MARK_SECONDS
        if is_fresh and await self._identity.stay(self._installation_id):
            return
        if self._marked_at is None:
            # A broker that has never answered may be a typing mistake.
            await self._broker.ping()
        await note_broker(self._database, self._identity)
        await self._identity.arrive(self._installation_id)
        self._marked_at = time.monotonic()

    async def _end_presence(self) -> None:
        if self._marked_at is not None:
            self._marked_at = None
            with suppress(Unavailable, TimeoutError):
                await asyncio.wait_for(self._identity.leave(self._installation_id), 1)
