"""`queuescope migrate`."""

import asyncio

import click

from queuescope.cli.upkeep import with_database
from queuescope.shared.base.database import Database
from queuescope.shared.base.logs import configure_logs
from queuescope.shared.base.migrate import migrate
from queuescope.shared.base.settings import Settings


@click.command("migrate")
@with_database
def migrate_command(settings: Settings) -> None:
    """Bring the database's schema up to date."""
    configure_logs("migrate", settings.log_level)
    applied = asyncio.run(_migrate(settings.require_database_url()))
    click.echo(f"Applied {', '.join(applied)}." if applied else "The schema is up to date.")


async def _migrate(database_url: str) -> list[str]:
    async with Database(database_url) as database:
        return await migrate(database)
