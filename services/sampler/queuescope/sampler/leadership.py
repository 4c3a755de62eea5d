"""One sampler works at a time, under a lease in the database; the others stand by."""

import asyncio
import secrets
import time
from collections.abc import Callable, Coroutine, Iterable
from contextlib import suppress
from typing import Any

import structlog

from queuescope.shared.base.database import Database
from queuescope.shared.base.errors import DatabaseUnavailable
from queuescope.shared.base.resources import load_queries
from queuescope.shared.base.service import Trouble, in_background

LEASE_SECONDS = 5
_RENEW_SECONDS = 1

_queries = load_queries(__file__, "leases")
_log = structlog.get_logger()


async def lead(database: Database, jobs: Callable[[], Iterable[Coroutine[Any, Any, object]]]) -> None:
    """Runs fresh `jobs` for each spell as the leader, until cancelled."""
    lease = _Lease(database)
    try:
        while True:
            if await lease.renew():
                _log.info("leading")
                async with in_background(*jobs()):
                    while await lease.renew():
                        await asyncio.sleep(_RENEW_SECONDS)
                _log.info("standing_by")
            await asyncio.sleep(_RENEW_SECONDS)
    finally:
        with suppress(DatabaseUnavailable, TimeoutError):
            await asyncio.wait_for(database.execute(_queries["release"], lease.holder), 1)


class _Lease:
    def __init__(self, database: Database) -> None:
        self.holder = secrets.token_hex(8)
        self._database = database
        self._trouble = Trouble("lease")
        self._held_until = 0.0

    async def renew(self) -> bool:
        asked_at = time.monotonic()
        try:
            async with asyncio.timeout(LEASE_SECONDS / 2):
                held = await self._database.execute(_queries["hold"], self.holder, LEASE_SECONDS)
        except TimeoutError:
            self._trouble.report(DatabaseUnavailable("The database did not answer in time."))
        except DatabaseUnavailable as error:
            self._trouble.report(error)
        else:
            self._trouble.clear()
            self._held_until = asked_at + LEASE_SECONDS if held else 0
        return time.monotonic() + _RENEW_SECONDS < self._held_until
