"""`queuescope check`: tries each thing that Queuescope needs, and names the fix for each that is off."""

import asyncio
from collections.abc import AsyncIterator

import click

from queuescope.cli.check_database import check_database
from queuescope.cli.check_results import Result
from queuescope.cli.check_workers import check_workers
from queuescope.cli.options import with_settings
from queuescope.cli.terminal import plain
from queuescope.shared.base.errors import QueuescopeError
from queuescope.shared.base.logs import configure_logs
from queuescope.shared.base.settings import Settings
from queuescope.shared.brokers import open_broker

_COLOURS = {"ok": "green", "note": "cyan", "warn": "yellow", "fail": "red"}


@click.command()
@with_settings
def check(settings: Settings) -> None:
    """Try the broker, the database, the workers and their events. Leaves them as they were."""
    configure_logs("check", "error")
    if not asyncio.run(_report(settings)):
        raise SystemExit(1)


async def _report(settings: Settings) -> bool:
    passed = True
    for part, checks in (("broker", _check_broker), ("database", check_database)):
        results = []
        try:
            async for result in checks(settings):
                results.append(result)
        except QueuescopeError as error:
            results.append(Result("fail", part, str(error)))
        for verdict, subject, text in results:
            click.echo(f"{click.style(f'{verdict:<4}', fg=_COLOURS[verdict])}  {subject:<8}  {plain(text)}")
            passed &= verdict != "fail"
    return passed


async def _check_broker(settings: Settings) -> AsyncIterator[Result]:
    async with open_broker(settings) as broker:
        health = await broker.health()
        if not health.reachable:
            fix = (
                ""
                if broker.unsupported
                else " Check the address, the password and that the broker is running."
            )
            yield Result("fail", "broker", f"{health.error}{fix}")
            return
        yield Result("ok", "broker", f"{health.url} answers in {health.latency_ms} ms.")
        for warning in filter(None, (health.error, *health.warnings)):
            yield Result("warn", "broker", warning)
        if not broker.control:
            yield Result("warn", "workers", f"The {broker.transport} transport gives only depth and purge.")
            return
        async for result in check_workers(broker):
            yield result
