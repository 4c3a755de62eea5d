"""`queuescope check`: tries each thing that Queuescope needs, and names the fix for each that is off."""

import asyncio
from collections.abc import AsyncIterator
from typing import Literal, NamedTuple

import click

from queuescope.cli.options import with_settings
from queuescope.cli.postgres_programs import OLDEST_MAJOR_VERSION, installed_servers
from queuescope.cli.terminal import plain
from queuescope.shared.base.database import Database
from queuescope.shared.base.errors import QueuescopeError
from queuescope.shared.base.logs import configure_logs
from queuescope.shared.base.settings import Settings
from queuescope.shared.brokers import open_broker
from queuescope.shared.brokers.base import Broker
from queuescope.shared.workers.polls import ask_configs, poll_workers

_COLOURS = {"ok": "green", "warn": "yellow", "fail": "red"}


class Result(NamedTuple):
    verdict: Literal["ok", "warn", "fail"]
    subject: str
    text: str


@click.command()
@with_settings
def check(settings: Settings) -> None:
    """Try the broker, the database, the workers and their events. Changes nothing."""
    configure_logs("check", "error")
    if not asyncio.run(_report(settings)):
        raise SystemExit(1)


async def _report(settings: Settings) -> bool:
    passed = True
    for subject, checks in (("broker", _check_broker), ("database", _check_database)):
        results = []
        try:
            async for result in checks(settings):
                results.append(result)
        except QueuescopeError as error:
            results.append(Result("fail", subject, str(error)))
        for verdict, subject, text in results:
            click.echo(f"{click.style(f'{verdict:<4}', fg=_COLOURS[verdict])}  {subject:<8}  {plain(text)}")
            passed &= verdict != "fail"
    return passed


async def _check_database(settings: Settings) -> AsyncIterator[Result]:
    if not settings.database_url:
        own = f"None is set, so `queuescope up` runs its own in {settings.data_dir}."
        if installed_servers():
            yield Result("ok", "database", own)
        else:
            yield Result("warn", "database", f"{own} It will first install PostgreSQL, or say how to.")
        return
    async with Database(settings.database_url) as database:
        version = int(await database.fetchval("SHOW server_version_num")) // 10_000
        takes_writes = await database.takes_writes()
    if database.url.warning:
        yield Result("warn", "database", database.url.warning)
    if version < OLDEST_MAJOR_VERSION:
        yield Result(
            "fail", "database", f"PostgreSQL {version} is too old. Use {OLDEST_MAJOR_VERSION} or later."
        )
    elif not takes_writes:
        yield Result("fail", "database", f"PostgreSQL {version} is read-only. Use the primary.")
    else:
        yield Result("ok", "database", f"PostgreSQL {version} answers.")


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
        async for result in _check_workers(broker):
            yield result


async def _check_workers(broker: Broker) -> AsyncIterator[Result]:
    poll = await poll_workers(broker)
    if poll.unreadable:
        yield Result(
            "warn", "workers", "A reply was unreadable. Pickle is never loaded: set task_serializer = 'json'."
        )
    if not poll.reports:
        yield Result("warn", "workers", f"No worker answered. {await _why_no_workers(broker)}")
        return
    yield Result("ok", "workers", f"{len(poll.reports)} answered: {', '.join(sorted(poll.reports)[:10])}.")
    configs = await ask_configs(broker, poll.reports)
    if mute := sorted(name for name, config in configs.items() if not config.sends_task_events):
        yield Result(
            "warn",
            "events",
            f"{', '.join(mute[:10])}: the configuration does not turn task events on, so no runs are recorded "
            "unless the worker was started with -E. Set worker_send_task_events = True.",
        )
    if not all(config.sends_sent_events for config in configs.values()):
        yield Result(
            "warn",
            "events",
            "Sent events are off, so runs have no queue and no wait. "
            "Set task_send_sent_event = True wherever tasks are sent.",
        )
    elif configs and not mute:
        yield Result("ok", "events", "Workers send task events, and sent events are on.")


async def _why_no_workers(broker: Broker) -> str:
    if broker.peek and (prefixes := await broker.peek.other_key_prefixes()):
        return (
            f"Celery's keys here have the prefix {' or '.join(map(repr, prefixes))}: "
            "set global_keyprefix in broker_transport_options."
        )
    return "Start one, or check the URL's database or virtual host, and control_exchange."
