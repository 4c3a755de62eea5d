"""For commands that work straight on the database, which may be that of `queuescope up` or the demo."""

import asyncio
import functools
import getpass
import os
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any

import click

from queuescope.cli.options import with_settings
from queuescope.cli.private_databases import find_database
from queuescope.cli.private_postgres import cluster_folder, private_postgres, running_server_url
from queuescope.cli.running import find_running
from queuescope.shared.base.database import Database
from queuescope.shared.base.errors import InvalidInput
from queuescope.shared.base.logs import configure_logs
from queuescope.shared.base.migrate import migrate
from queuescope.shared.base.settings import Settings


def with_database(command: Callable[..., None]) -> Callable[..., None]:
    """`with_settings`, where `database_url` falls back on a running `up`, then on the private server."""

    @functools.wraps(command)
    def run(*, settings: Settings, **options: Any) -> None:
        configure_logs("upkeep", settings.log_level)
        with _database_url(settings) as url:
            command(settings=settings.model_copy(update={"database_url": url}), **options)

    return with_settings(run)


@asynccontextmanager
async def migrated_database(settings: Settings) -> AsyncIterator[Database]:
    async with Database(settings.require_database_url()) as database:
        await migrate(database)
        yield database


def actor() -> str:
    """Who the audit log says did it."""
    # A container can run under a user id that has no name.
    with suppress(KeyError, OSError):
        return f"cli:{getpass.getuser()}"
    return f"cli:{os.getuid()}"


@contextmanager
def private_server_url(data_dir: Path) -> Iterator[str | None]:
    """Starts the server if need be. None when there is no data."""
    if not os.access(cluster_folder(data_dir), os.F_OK):
        yield None
    elif url := running_server_url(data_dir):
        yield url
    else:
        with private_postgres(data_dir) as server:
            yield server.url


@contextmanager
def _database_url(settings: Settings) -> Iterator[str | None]:
    if url := settings.database_url or _running_database_url(settings):
        yield url
        return
    with private_server_url(settings.data_dir) as server_url:
        yield server_url and asyncio.run(find_database(server_url, settings))


def _running_database_url(settings: Settings) -> str | None:
    if settings.broker_url and os.access(cluster_folder(settings.data_dir), os.F_OK):
        return None
    running = find_running()
    candidates = [each for each in running if each.data_dir == settings.data_dir.resolve()]
    if not candidates and "data_dir" not in settings.model_fields_set:
        candidates = running
    if len(candidates) > 1:
        raise InvalidInput(
            f"Queuescope is running at {' and at '.join(each.url for each in candidates)}. "
            "Choose one with its --data-dir or --database-url."
        )
    if not candidates:
        return None
    if candidates[0].data_dir != settings.data_dir.resolve():
        click.echo(f"Using the Queuescope that is running at {candidates[0].url}.", err=True)
    return candidates[0].database_url
