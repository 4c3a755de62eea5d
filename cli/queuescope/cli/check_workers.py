"""What `queuescope check` says of the workers."""

from collections.abc import AsyncIterator
from contextlib import suppress

from asyncpg import PostgresError

from queuescope.cli.check_events import check_events
from queuescope.cli.check_results import Result, listed
from queuescope.shared.base.database import Database
from queuescope.shared.base.errors import QueuescopeError
from queuescope.shared.base.wording import counted
from queuescope.shared.brokers.base import Broker
from queuescope.shared.brokers.ports.capability import require
from queuescope.shared.brokers.ports.control import Command, Control, Serializer
from queuescope.shared.installation.recognition import require_own_broker
from queuescope.shared.installation.record import Installation
from queuescope.shared.workers.dialects import SERIALIZERS, choose_dialect, why_unasked
from queuescope.shared.workers.topology import adopt_topology


async def check_workers(broker: Broker) -> AsyncIterator[Result]:
    control = require(broker.control)
    await _adopt_known_dialect(broker)
    if reason := why_unasked(control):
        yield Result("warn", "workers", reason)
        return
    names, unreadable, unanswered = await _greet(control)
    if unreadable:
        yield Result(
            "warn", "workers", "A reply was unreadable. Pickle is never loaded: set task_serializer = 'json'."
        )
    if reason := why_unasked(control):
        yield Result("warn", "workers", reason)
        return
    if unanswered:
        yield Result(
            "warn",
            "workers",
            f"No answer came from {counted(unanswered, 'connected worker')}. A solo pool is silent while it is "
            "busy. Otherwise add 'json' to accept_content, or Queuescope will stop asking.",
        )
    if not names:
        yield Result("warn", "workers", f"No worker answered. {await _why_no_workers(broker)}")
        return
    yield Result("ok", "workers", f"{len(names)} answered: {listed(names)}.")
    async for result in check_events(broker, names):
        yield result


async def _adopt_known_dialect(broker: Broker) -> None:
    """What the sampler has found out spares the workers a wrong try. The database has a check of its own."""
    if url := broker.settings.database_url:
        with suppress(QueuescopeError, PostgresError):
            async with Database(url) as database:
                await require_own_broker(await Installation.load(database), broker.identity)
                await adopt_topology(database, broker)


async def _greet(control: Control) -> tuple[set[str], int, int]:
    """Who answered, and how many replies were unreadable or missing. Leaves `control` in their dialect."""
    first, dialect = await control.ask(Command("ping")), control.dialect
    names, unreadable = set(first.by_worker), first.unreadable
    if dialect.shared is None:
        return names, unreadable, sum(spoken is None for spoken in dialect.by_worker.values())
    if len(names) + unreadable < (1 if first.listeners is None else first.listeners):
        other = next(each for each in SERIALIZERS if each != dialect.shared)
        second = await control.ask(Command("ping", serializer=other))
        accepted: dict[str, list[Serializer]] = {name: [dialect.shared] for name in names}
        for name in second.by_worker:
            accepted.setdefault(name, []).append(other)
        control.dialect = choose_dialect(accepted, dialect)
        names, unreadable = set(accepted), max(unreadable, second.unreadable)
    return names, unreadable, max((first.listeners or 0) - len(names) - unreadable, 0)


async def _why_no_workers(broker: Broker) -> str:
    if broker.peek and (prefixes := await broker.peek.other_key_prefixes()):
        return (
            f"Celery's keys here have the prefix {' or '.join(map(repr, prefixes))}: "
            "set global_keyprefix in broker_transport_options."
        )
    return "Start one, or check the URL's database or virtual host, control_exchange, and accept_content."
