"""`queuescope migrate`."""

import asyncio
import time

import click

from queuescope.cli.upkeep import with_database
from queuescope.shared.base.database import Database
from queuescope.shared.base.migrate import migrate
from queuescope.shared.base.settings import Settings
from queuescope.shared.runs.conversion import Converted, conversion_progress, convert_runs

_REPORT_SECONDS = 2


@click.command("migrate")
@click.option("--schema-only", is_flag=True, help="Leave converting old runs to the sampler.")
@with_database
def migrate_command(settings: Settings, schema_only: bool) -> None:
    """Bring the database's schema up to date, and convert the runs of an older one."""
    asyncio.run(_migrate(settings.require_database_url(), schema_only))


async def _migrate(database_url: str, schema_only: bool) -> None:
    report_at = 0.0

    def report(progress: Converted) -> None:
        nonlocal report_at
        if time.monotonic() >= report_at:
            report_at = time.monotonic() + _REPORT_SECONDS
            click.echo(f"Converted {progress.runs:,} of about {progress.of_about:,} runs.")

    async with Database(database_url) as database:
        applied = await migrate(database)
        click.echo(f"Applied {', '.join(applied)}." if applied else "The schema is up to date.")
        if not schema_only and await conversion_progress(database):
            click.echo(
                "Start the services now. They work while old runs are converted, and finish that if this stops."
            )
            await convert_runs(database, report)
            click.echo("All runs are converted.")
