"""Delivers the notifications in the outbox.

Every sampler does this, leader or not, since a claim keeps the others off a row. A sampler that dies between
sending and recording leaves no way to tell; that row is sent again, under the same delivery id.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import asyncpg
import structlog

from queuescope.shared.alerts.incidents import note_attempt
from queuescope.shared.alerts.notices import Notice
from queuescope.shared.alerts.sending import SEND_SECONDS, Outcome, send_notice
from queuescope.shared.base.database import Database
from queuescope.shared.base.errors import DatabaseUnavailable
from queuescope.shared.base.resources import load_queries
from queuescope.shared.base.service import DRAIN_SECONDS, in_background, repeat
from queuescope.shared.base.settings import Settings

MOST_ATTEMPTS = 35
_CLAIM_SECONDS = 3 * SEND_SECONDS
_LONGEST_PAUSE_SECONDS = 15 * 60

_queries = load_queries(__file__, "outbox")
_log = structlog.get_logger()


@asynccontextmanager
async def delivering(settings: Settings, database: Database, interval_seconds: float) -> AsyncIterator[None]:
    outbox = _Outbox(settings, database)
    try:
        async with in_background(repeat("deliver_alerts", interval_seconds, outbox.dispatch)):
            yield
    finally:
        await outbox.finish()


class _Outbox:
    """Each channel has a task of its own, so a slow one holds up nothing but itself."""

    def __init__(self, settings: Settings, database: Database) -> None:
        self._settings = settings
        self._database = database
        self._senders: dict[int, asyncio.Task[None]] = {}
        self._stopping = False

    async def dispatch(self) -> None:
        for channel_id in [id_ for id_, task in self._senders.items() if task.done()]:
            self._senders.pop(channel_id).result()
        for (channel_id,) in await self._database.fetch(_queries["due_channels"]):
            if channel_id not in self._senders:
                self._senders[channel_id] = asyncio.create_task(self._send_all_due(channel_id))

    async def finish(self) -> None:
        """Lets what is under way be recorded, so that a restart does not repeat it."""
        self._stopping = True
        senders = asyncio.gather(*self._senders.values(), return_exceptions=True)
        await asyncio.wait([senders], timeout=DRAIN_SECONDS / 2)
        senders.cancel()

    async def _send_all_due(self, channel_id: int) -> None:
        while not self._stopping and (
            claim := await self._database.fetchrow(_queries["claim"], channel_id, _CLAIM_SECONDS)
        ):
            notice = Notice.model_validate(dict(claim)).sent_from(self._settings)
            outcome = await send_notice(claim["channel_kind"], claim["target"], notice)
            if outcome.error:
                _log.warning("delivery_failed", channel=claim["channel"], error=outcome.error)
            await self._record(claim, outcome)
            await note_attempt(self._database, channel_id, outcome)

    async def _record(self, claim: asyncpg.Record, outcome: Outcome) -> None:
        attempts = claim["attempts"]
        status = "delivered" if outcome.delivered else "pending" if attempts < MOST_ATTEMPTS else "failed"
        pause_seconds = max(min(2**attempts, _LONGEST_PAUSE_SECONDS), outcome.retry_after_seconds or 0)
        while True:
            try:
                await self._database.execute(
                    _queries["record"], claim["delivery_id"], attempts, status, outcome.error, pause_seconds
                )
                return
            except DatabaseUnavailable:
                await asyncio.sleep(0.2)  # giving up would have it sent again
