"""The API service."""

import asyncio

import structlog

from queuescope.api.app import create_app
from queuescope.api.features.access.accounts import ensure_first_admin
from queuescope.api.features.operations.runner import running_operations
from queuescope.api.web.context import Context
from queuescope.api.web.notices import refresh_notices
from queuescope.shared.base.database import Database
from queuescope.shared.base.errors import DatabaseUnavailable
from queuescope.shared.base.service import DEFAULT_PORTS, Trouble, listening, repeat
from queuescope.shared.base.settings import Settings
from queuescope.shared.brokers import open_broker
from queuescope.shared.installation.attachment import attached

_log = structlog.get_logger()


async def serve(settings: Settings) -> None:
    port = settings.port or DEFAULT_PORTS["api"]
    started = asyncio.Event()
    async with open_broker(settings) as broker, Database(settings.require_database_url()) as database:
        context = Context.of(settings, database, broker)
        async with listening(create_app(context, started), settings.host, port), attached(database, broker):
            await _prepare_database(context)
            started.set()
            _log.info("api_ready", host=settings.host, port=port, url_prefix=settings.url_prefix)
            async with running_operations(context):
                # Logs an outage and its end once, where a line for each failed request would flood the log.
                await repeat("database", 5, lambda: refresh_notices(context))


async def _prepare_database(context: Context) -> None:
    trouble = Trouble("database")
    while True:
        try:
            await refresh_notices(context)
            admin = await ensure_first_admin(context.database) if context.settings.needs_first_admin else None
        except DatabaseUnavailable as error:
            trouble.report(error)
            await asyncio.sleep(1)
            continue
        if admin:
            # Not through the log, which would mask it.
            print(f"First sign-in, shown only once. Username: {admin[0]}  Password: {admin[1]}", flush=True)
        return
