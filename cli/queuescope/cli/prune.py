"""`queuescope prune`."""

import asyncio

import click

from queuescope.cli.upkeep import migrated_database, with_database
from queuescope.sampler.jobs.retention import Pruned, prune
from queuescope.shared.base.settings import Settings


@click.command("prune")
@with_database
def prune_command(settings: Settings) -> None:
    """Delete what has outlived its retention now. The sampler does this every ten minutes."""
    click.echo(asyncio.run(_prune(settings)).model_dump_json())


async def _prune(settings: Settings) -> Pruned:
    async with migrated_database(settings) as database:
        return await prune(settings, database)
