"""What `queuescope check` says of the database, and of whether it belongs with the broker."""

from collections.abc import AsyncIterator
from contextlib import suppress

from asyncpg import InsufficientPrivilegeError

from queuescope.cli.check_results import Result
from queuescope.cli.postgres_programs import OLDEST_MAJOR_VERSION, installed_servers
from queuescope.shared.base.database import Database
from queuescope.shared.base.errors import BrokerUnavailable, InvalidInput
from queuescope.shared.base.migrate import MIGRATIONS, list_pending
from queuescope.shared.base.settings import Settings
from queuescope.shared.brokers import open_broker
from queuescope.shared.installation.copies import COPY_NOTICE
from queuescope.shared.installation.recognition import require_own_broker
from queuescope.shared.installation.record import Installation

_BESIDE_ORIGINAL = (
    "Its installation is running, and has not used this PostgreSQL since it started. "
    "Unless it has just restarted or failed over, this database is a copy, and will start as one."
)


async def check_database(settings: Settings) -> AsyncIterator[Result]:
    if not settings.database_url:
        own = f"None is set, so `queuescope up` runs its own in {settings.data_dir}."
        if installed_servers():
            yield Result("ok", "database", own)
        else:
            yield Result("warn", "database", f"{own} It will first install PostgreSQL, or say how to.")
        return
    async with Database(settings.database_url) as database:
        version = int(await database.fetchval("SHOW server_version_num")) // 10_000
        takes_writes = await database.takes_writes()
    if database.url.warning:
        yield Result("warn", "database", database.url.warning)
    if version < OLDEST_MAJOR_VERSION:
        yield Result(
            "fail", "database", f"PostgreSQL {version} is too old. Use {OLDEST_MAJOR_VERSION} or later."
        )
    elif not takes_writes:
        yield Result("fail", "database", f"PostgreSQL {version} is read-only. Use the primary.")
    else:
        yield Result("ok", "database", f"PostgreSQL {version} answers.")
        async for result in _check_contents(settings, settings.database_url):
            yield result


async def _check_contents(settings: Settings, url: str) -> AsyncIterator[Result]:
    """What a service would find at its start. Migrates nothing, and makes no database a copy."""
    async with Database(url) as database:
        try:
            pending = await list_pending(database)
            installation = await Installation.load_if_migrated(database)
        except InsufficientPrivilegeError as error:
            yield Result("fail", "database", f"Its role cannot read Queuescope's tables: {error}.")
            return
    if 0 < len(pending) < len(MIGRATIONS):
        later = "" if installation else " Only then can `check` tell which broker it belongs to."
        yield Result(
            "warn", "database", f"Its schema is older. A service or `queuescope migrate` upgrades it.{later}"
        )
    if installation is None:
        return
    if is_copy := installation.copy_of or installation.is_restored_dump:
        yield Result("warn", "database", COPY_NOTICE)
    # The broker's own line says what is wrong with it.
    with suppress(InvalidInput, BrokerUnavailable):
        async with open_broker(settings) as broker:
            await require_own_broker(installation, broker.identity)
            has_moved = installation.noted_database_ids and not installation.is_on_noted_server
            if has_moved and not is_copy and await broker.identity.is_present(installation.id):
                yield Result("warn", "database", _BESIDE_ORIGINAL)
