"""What a database knows of the installation that it holds."""

from datetime import datetime
from typing import Self

from pydantic import BaseModel

from queuescope.shared.base.database import Connection, Database
from queuescope.shared.base.resources import load_queries
from queuescope.shared.brokers.ports.identity import BrokerIdentity, Place

_queries = load_queries(__file__, "record")


class Installation(BaseModel):
    id: str
    broker_place: Place | None
    broker_server_names: list[str]
    broker_unseen_seconds: float | None
    copy_of: str | None
    copied_at: datetime | None
    noted_database_ids: str | None
    noted_database_started_at: datetime | None
    database_ids: str
    database_started_at: datetime

    @classmethod
    async def load(cls, database: Database | Connection) -> Self:
        return cls.model_validate(dict((await database.fetch(_queries["load"]))[0]))

    @classmethod
    async def load_if_migrated(cls, database: Database) -> Self | None:
        return await cls.load(database) if await database.fetchval(_queries["exists"]) else None

    @property
    def predates_marks(self) -> bool:
        """Version 0.1 stored this data, and no later one has seen its broker."""
        return self.broker_place is None and self.broker_unseen_seconds is not None

    @property
    def is_restored_dump(self) -> bool:
        return self.noted_database_ids not in (None, self.database_ids)

    @property
    def is_on_noted_server(self) -> bool:
        return not self.is_restored_dump and self.noted_database_started_at == self.database_started_at

    async def note_database(self, database: Database | Connection) -> None:
        await database.execute(_queries["note_database"], self.database_ids, self.database_started_at)


async def note_broker(database: Database, identity: BrokerIdentity) -> None:
    server = await identity.server()
    await database.execute(
        _queries["note_broker"], identity.place.model_dump(), server.names if server else ()
    )


async def renew_id(database: Database) -> None:
    await database.execute(_queries["renew_id"])


async def last_ingest_report(database: Database) -> datetime | None:
    reported_at: datetime | None = await database.fetchval(_queries["last_ingest_report"])
    return reported_at
