"""Upkeep of the tables that hold runs."""

import time

import structlog

from queuescope.shared.base.database import Database
from queuescope.shared.base.settings import Settings
from queuescope.shared.runs import segments
from queuescope.shared.runs.conversion import Converted, convert_runs

_LOG_SECONDS = 10
_log = structlog.get_logger()


async def tend_segments(settings: Settings, database: Database) -> None:
    await segments.seal_full_segments(database, segments.retention_seconds(settings))
    await segments.compact_live_runs(database)


async def convert_old_runs(database: Database) -> None:
    log_at = 0.0

    def report(progress: Converted) -> None:
        nonlocal log_at
        if time.monotonic() >= log_at:
            log_at = time.monotonic() + _LOG_SECONDS
            _log.info("converting_runs", done=progress.runs, of_about=progress.of_about)

    await convert_runs(database, report)
