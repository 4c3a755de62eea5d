"""`queuescope up`."""

import asyncio
import secrets
import shlex
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import click
from aiohttp import web
from yarl import URL

from queuescope.api.features.access.accounts import ensure_first_admin
from queuescope.cli.options import with_settings
from queuescope.cli.private_databases import find_or_create_database
from queuescope.cli.private_postgres import private_postgres
from queuescope.cli.processes import exit_on_signals
from queuescope.cli.running import Running, announced
from queuescope.cli.supervisor import Restartable, keep_running, running_services
from queuescope.cli.terminal import plain
from queuescope.cli.upkeep import migrated_database
from queuescope.shared.base.database import Database
from queuescope.shared.base.errors import QueuescopeError
from queuescope.shared.base.logs import configure_logs
from queuescope.shared.base.service import DEFAULT_PORTS, listening
from queuescope.shared.base.settings import Settings
from queuescope.shared.brokers import open_broker
from queuescope.shared.installation.attachment import attach
from queuescope.shared.installation.detaching import list_leftovers

_LAST_LOOK_SECONDS = 5
_NEW_BROKER = (
    "This broker is new here, so it has data of its own, users included. That of other brokers is kept.\n"
    "If it has replaced one of them, stop this and run `queuescope moved` with the same settings."
)


@click.command()
@with_settings
def up(settings: Settings) -> None:
    """Run all three services and, without a database URL, a private PostgreSQL."""
    exit_on_signals()
    with running_everything(settings, make_admin=settings.needs_first_admin) as parts:
        keep_running(parts)


@contextmanager
def running_everything(
    settings: Settings, make_admin: bool, is_demo: bool = False
) -> Iterator[list[Restartable]]:
    configure_logs("up", settings.log_level)
    port = settings.port or DEFAULT_PORTS["api"]
    asyncio.run(_check_addresses(settings, port))
    with ExitStack() as cleanup:
        parts: list[Restartable] = []
        database_url = settings.database_url
        if not database_url:
            server = cleanup.enter_context(private_postgres(settings.data_dir))
            parts.append(server)
            database_url, is_new = asyncio.run(find_or_create_database(server.url, settings))
            if is_new:
                click.echo(_NEW_BROKER)
        # Without a token of the user's, local commands get one that lasts as long as this run.
        token = settings.admin_token or secrets.token_urlsafe(32)
        settings = settings.model_copy(
            update={"database_url": database_url, "port": port, "admin_token": token}
        )
        first_admin = asyncio.run(_prepare_database(settings, make_admin))
        if not is_demo:
            cleanup.callback(_mention_leftovers, settings)
        try:
            parts += cleanup.enter_context(running_services(settings))
            running = Running(
                url=str(_local_address(settings)).rstrip("/"),
                token=token,
                database_url=database_url,
                data_dir=settings.data_dir.resolve(),
            )
            cleanup.enter_context(announced(running))
            click.secho(f"\nQueuescope is running at {_address(settings)}  (Ctrl-C stops it)", bold=True)
            if not shutil.which("queuescope"):
                click.echo(f"In another terminal, the `queuescope` command is: {_command()}")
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


async def _prepare_database(settings: Settings, make_admin: bool) -> tuple[str, str] | None:
    async with open_broker(settings) as broker, migrated_database(settings) as database:
        await attach(database, broker, needs_broker=False)
        return await ensure_first_admin(database) if make_admin else None


def _mention_leftovers(settings: Settings) -> None:
    async def look() -> list[str]:
        async with open_broker(settings) as broker, Database(settings.require_database_url()) as database:
            return await list_leftovers(database, broker)

    with suppress(QueuescopeError, TimeoutError):
        if left := asyncio.run(asyncio.wait_for(look(), _LAST_LOOK_SECONDS)):
            # The terminal may be gone.
            with suppress(OSError):
                click.echo(
                    f"Queuescope leaves behind: {plain('; '.join(left))}.\n"
                    "To resume any pauses and remove the rest, run `queuescope detach` with the same settings."
                )


def _command() -> str:
    script = Path(sys.executable).with_name("queuescope")
    return shlex.join([str(script)] if script.exists() else [sys.executable, "-m", "queuescope.cli"])


def _local_address(settings: Settings) -> URL:
    """Not `localhost`, which may lead to a loopback address that somebody else listens on."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
    return _address(settings).with_host(host)


def _address(settings: Settings) -> URL:
    host = "localhost" if settings.host in ("0.0.0.0", "::") else settings.host
    return URL.build(scheme="http", host=host, port=settings.port, path=f"{settings.url_prefix}/")
