"""The private PostgreSQL has one database for each broker that `up` has been started with."""

import asyncio
import math
import secrets
from typing import NamedTuple

from queuescope.shared.base.database import Database
from queuescope.shared.base.errors import BrokerUnavailable, NotFound
from queuescope.shared.base.migrate import migrate
from queuescope.shared.base.resources import load_queries
from queuescope.shared.base.service import Trouble
from queuescope.shared.base.settings import Settings
from queuescope.shared.brokers import open_broker
from queuescope.shared.installation.recognition import Likeness, recognise
from queuescope.shared.installation.record import Installation

_queries = load_queries(__file__, "private_databases")


class PrivateDatabase(NamedTuple):
    url: str
    installation: Installation


async def list_databases(server_url: str) -> list[PrivateDatabase]:
    """Migrates each. The one that saw its broker last comes first."""
    async with Database(server_url) as server:
        names = [row["datname"] for row in await server.fetch(_queries["list"])]
    found = []
    for url in (_url_of(server_url, name) for name in names):
        async with Database(url) as database:
            await migrate(database)
            found.append(PrivateDatabase(url, await Installation.load(database)))
    return sorted(found, key=_unseen_seconds)


async def find_database(server_url: str, settings: Settings) -> str:
    """The broker's database or, with no broker set, the one used last."""
    databases = await list_databases(server_url)
    if not settings.broker_url:
        return databases[0].url
    if url := await _best_match(databases, settings):
        return url
    raise NotFound(f"{settings.data_dir} has no data for this broker. `queuescope up` makes it.")


async def find_or_create_database(server_url: str, settings: Settings) -> tuple[str, bool]:
    """Also whether it is new, beside those of other brokers. Waits for a broker that it cannot place."""
    trouble = Trouble("recognise_broker")
    while True:
        try:
            if url := await _best_match(await list_databases(server_url), settings):
                return url, False
            break
        except BrokerUnavailable as error:
            trouble.report(error)
            await asyncio.sleep(1)
    name = f"broker_{secrets.token_hex(6)}"
    async with Database(server_url) as server:
        await server.execute(_queries["create"].format(name=name))
    return _url_of(server_url, name), True


async def _best_match(databases: list[PrivateDatabase], settings: Settings) -> str | None:
    best_url, best, outage = None, Likeness.ANOTHER, None
    async with open_broker(settings) as broker:
        for url, installation in databases:
            try:
                likeness = await recognise(installation, broker.identity)
            except BrokerUnavailable as error:
                outage = error
                continue
            if likeness > best:
                best_url, best = url, likeness
            if best is Likeness.MARKED:
                break
    if outage and best < Likeness.SAME_PLACE:
        raise outage
    return best_url


def _unseen_seconds(database: PrivateDatabase) -> float:
    seconds = database.installation.broker_unseen_seconds
    return math.inf if seconds is None else seconds


def _url_of(server_url: str, name: str) -> str:
    return server_url.replace("///postgres?", f"///{name}?", 1)
