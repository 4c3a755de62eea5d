"""`queuescope up`."""

import asyncio
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import click
from aiohttp import web
from yarl import URL

from queuescope.api.features.access.accounts import ensure_first_admin
from queuescope.cli.options import with_settings
from queuescope.cli.private_postgres import private_postgres
from queuescope.cli.processes import exit_on_signals
from queuescope.cli.supervisor import Restartable, keep_running, running_services
from queuescope.shared.base.database import Database
from queuescope.shared.base.logs import configure_logs
from queuescope.shared.base.migrate import migrate
from queuescope.shared.base.service import DEFAULT_PORTS, listening
from queuescope.shared.base.settings import Settings
from queuescope.shared.brokers import open_broker


@click.command()
@with_settings
def up(settings: Settings) -> None:
    """Run all three services and, without a database URL, a private PostgreSQL."""
    exit_on_signals()
    with running_everything(settings, make_admin=settings.needs_first_admin) as parts:
        keep_running(parts)


@contextmanager
def running_everything(settings: Settings, make_admin: bool) -> Iterator[list[Restartable]]:
    configure_logs("up", settings.log_level)
    port = settings.port or DEFAULT_PORTS["api"]
    asyncio.run(_check_addresses(settings, port))
    with ExitStack() as cleanup:
        parts: list[Restartable] = []
        database_url = settings.database_url
        if not database_url:
            server = cleanup.enter_context(private_postgres(settings.data_dir))
            parts.append(server)
            database_url = server.url
        settings = settings.model_copy(update={"database_url": database_url, "port": port})
        first_admin = asyncio.run(_prepare_database(database_url, make_admin))
        try:
            parts += cleanup.enter_context(running_services(settings))
            click.secho(f"\nQueuescope is running at {_address(settings)}  (Ctrl-C stops it)", bold=True)
        finally:
            # Also after a failed start: there is no second chance to see it.
            if first_admin:
                username, password = first_admin
                click.echo(f"Sign in as {username} with the password {password}  (shown only this once)\n")
        yield parts


async def _check_addresses(settings: Settings, port: int) -> None:
    """Refuses before anything is created. Later, whoever has the port would pass for our API."""
    async with open_broker(settings), listening(web.Application(), settings.host, port):
        pass


async def _prepare_database(database_url: str, make_admin: bool) -> tuple[str, str] | None:
    async with Database(database_url) as database:
        await migrate(database)
        return await ensure_first_admin(database) if make_admin else None


def _address(settings: Settings) -> URL:
    host = "localhost" if settings.host in ("0.0.0.0", "::") else settings.host
    return URL.build(scheme="http", host=host, port=settings.port, path=f"{settings.url_prefix}/")
