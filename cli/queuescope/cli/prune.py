"""`queuescope prune`."""

import asyncio

import click

from queuescope.cli.upkeep import with_database
from queuescope.sampler.jobs.retention import Pruned, prune
from queuescope.shared.base.database import Database
from queuescope.shared.base.logs import configure_logs
from queuescope.shared.base.migrate import migrate
from queuescope.shared.base.settings import Settings


@click.command("prune")
@with_database
def prune_command(settings: Settings) -> None:
    """Delete what has outlived its retention now. The sampler does this every ten minutes."""
    configure_logs("prune", settings.log_level)
    click.echo(asyncio.run(_prune(settings)).model_dump_json())


async def _prune(settings: Settings) -> Pruned:
    async with Database(settings.require_database_url()) as database:
        await migrate(database)
        return await prune(settings, database)
