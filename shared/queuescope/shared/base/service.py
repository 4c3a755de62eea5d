"""What every service does alike: probes, waiting for the schema, repeating work and stopping."""

import asyncio
import errno
import gc
import signal
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any

import structlog
import uvloop
from aiohttp import web

from queuescope.shared.base.database import Database
from queuescope.shared.base.errors import DatabaseUnavailable, InvalidInput, QueuescopeError
from queuescope.shared.base.logs import configure_logs
from queuescope.shared.base.migrate import migrate
from queuescope.shared.base.settings import Settings

DEFAULT_PORTS = {"api": 8555, "ingest": 8556, "sampler": 8557}
DRAIN_SECONDS = 10
# A filter holds up to 500 characters, of up to 12 bytes each in a URL, so two would pass aiohttp's own limit.
_LONGEST_URL_BYTES = 64 * 1024
# Batches are many short-lived objects with no cycles, and at the default threshold looking for cycles takes a tenth
# of the time. The API's threshold is lower because a cycle there can hold a whole response.
_OBJECTS_BETWEEN_COLLECTIONS = {"ingest": 200_000, "sampler": 100_000, "api": 10_000}

# Returns why the service cannot do its job, or None when it can.
Readiness = Callable[[], Awaitable[str | None]]

_log = structlog.get_logger()


def run_service(name: str, settings: Settings, serve: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """Runs `serve` until SIGTERM or SIGINT cancels it; its `finally` blocks are where it drains."""
    configure_logs(name, settings.log_level)
    # What the imports made lasts for good, and each full collection would spend 80 ms on it.
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS[name])

    async def main() -> None:
        task = asyncio.create_task(serve())
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, lambda: task.cancelling() or task.cancel())
        with suppress(asyncio.CancelledError):
            await task
        _log.info("stopped")

    uvloop.run(main())


def probe_routes(readiness: Readiness) -> list[web.RouteDef]:
    async def healthz(_request: web.Request) -> web.Response:
        return web.json_response({"status": "alive"})

    async def readyz(_request: web.Request) -> web.Response:
        problem = await readiness()
        if problem:
            return web.json_response({"status": "not ready", "detail": problem}, status=503)
        return web.json_response({"status": "ready"})

    return [web.get("/healthz", healthz), web.get("/readyz", readyz)]


@asynccontextmanager
async def listening(app: web.Application, host: str, port: int) -> AsyncIterator[None]:
    runner = web.AppRunner(
        app, access_log=None, shutdown_timeout=DRAIN_SECONDS, max_line_size=_LONGEST_URL_BYTES
    )
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            cause = "the port is in use" if error.errno == errno.EADDRINUSE else error.strerror
            raise InvalidInput(
                f"Cannot listen on {host}:{port}: {cause}. Choose another address with --host and --port."
            ) from None
        yield
    finally:
        await runner.cleanup()


@asynccontextmanager
async def serving_probes(readiness: Readiness, host: str, port: int | None) -> AsyncIterator[None]:
    """Without a port, as under `queuescope up`, opens nothing."""
    if port is None:
        yield
        return
    app = web.Application()
    app.add_routes(probe_routes(readiness))
    async with listening(app, host, port):
        yield


class Trouble:
    """Logs a lasting failure once, and its end once."""

    def __init__(self, job: str) -> None:
        self.job = job
        self.problem: str | None = None

    def report(self, error: Exception) -> None:
        expected = isinstance(error, QueuescopeError)
        problem = str(error) if expected else f"{self.job} failed with {type(error).__name__}; see the log."
        if problem != self.problem:
            _log.error("job_failed", job=self.job, error=problem, exc_info=None if expected else error)
        self.problem = problem

    def clear(self) -> None:
        if self.problem:
            _log.info("job_recovered", job=self.job)
        self.problem = None


async def wait_for_schema(database: Database, trouble: Trouble) -> None:
    if database.url.warning:
        _log.warning("database_option_unenforced", detail=database.url.warning)
    while True:
        try:
            await migrate(database)
        except DatabaseUnavailable as error:
            trouble.report(error)
            await asyncio.sleep(1)
        else:
            trouble.clear()
            return


async def database_problem(database: Database) -> str | None:
    try:
        takes_writes = await asyncio.wait_for(database.takes_writes(), 2)
    except (DatabaseUnavailable, TimeoutError):
        # Probes are anonymous, so the address stays in the log.
        return "The database does not answer."
    return None if takes_writes else "The database is read-only."


async def repeat(name: str, interval_seconds: float, job: Callable[[], Awaitable[object]]) -> None:
    """Runs `job` for ever, whatever it raises. A slow job still rests between runs."""
    trouble = Trouble(name)
    while True:
        began = time.monotonic()
        try:
            await job()
        except Exception as error:
            trouble.report(error)
        else:
            trouble.clear()
        await asyncio.sleep(max(interval_seconds - (time.monotonic() - began), interval_seconds / 5))


@asynccontextmanager
async def in_background(*jobs: Coroutine[Any, Any, object]) -> AsyncIterator[list[asyncio.Task[object]]]:
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        yield tasks
    finally:
        # Drivers sometimes swallow a cancellation that races with their own timeout.
        while pending := [task for task in tasks if task.cancel()]:
            await asyncio.wait(pending, timeout=DRAIN_SECONDS / 5)
        await asyncio.gather(*tasks, return_exceptions=True)
