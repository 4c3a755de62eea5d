"""`queuescope moved`, `copied`, `restored` and `detach`: what only a person can say of an installation."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import click

from queuescope.api.features.audit.log import record_audit
from queuescope.cli.options import with_settings
from queuescope.cli.private_databases import list_databases
from queuescope.cli.terminal import plain
from queuescope.cli.upkeep import actor, migrated_database, private_server_url, with_database
from queuescope.shared.base.database import Database
from queuescope.shared.base.errors import Conflict, InvalidInput, NotFound
from queuescope.shared.base.logs import configure_logs
from queuescope.shared.base.settings import Settings
from queuescope.shared.brokers import open_broker
from queuescope.shared.brokers.base import Broker
from queuescope.shared.installation import copies, detaching
from queuescope.shared.installation.attachment import attach, require_stopped
from queuescope.shared.installation.recognition import accept_broker
from queuescope.shared.installation.record import Installation


@click.command()
@click.option("--from", "old_url", metavar="URL", help="The old broker, if `up` has the data of several.")
@with_settings
def moved(settings: Settings, old_url: str | None) -> None:
    """Say that the broker has replaced the one that the data belongs to."""
    configure_logs("moved", settings.log_level)
    if settings.database_url:
        asyncio.run(_move(settings))
        return
    with private_server_url(settings.data_dir) as server_url:
        url = server_url and asyncio.run(_old_database_url(server_url, settings, old_url))
        asyncio.run(_move(settings.model_copy(update={"database_url": url})))


@click.command()
@with_database
def copied(settings: Settings) -> None:
    """Say that the database is a copy, which must leave its original alone."""
    asyncio.run(_copy(settings))
    click.echo(copies.COPY_NOTICE)


@click.command()
@click.option(
    "--resume-operations",
    is_flag=True,
    help="Finish those that were running at the time of the dump. Only if the original never did.",
)
@with_database
def restored(settings: Settings, resume_operations: bool) -> None:
    """Say that a restored database replaces its original."""
    asyncio.run(_restore(settings, resume_operations))


@click.command()
@with_database
def detach(settings: Settings) -> None:
    """Resume the pauses, and remove all that Queuescope has on the broker. The history is kept."""
    asyncio.run(_detach(settings))


@asynccontextmanager
async def _opened(settings: Settings) -> AsyncIterator[tuple[Database, Broker]]:
    async with open_broker(settings) as broker, migrated_database(settings) as database:
        if not broker.unsupported:
            await broker.ping()
        yield database, broker


async def _old_database_url(server_url: str, settings: Settings, old_url: str | None) -> str:
    databases = [
        each
        for each in await list_databases(server_url)
        if each.installation.broker_unseen_seconds is not None
    ]
    async with open_broker(
        settings.model_copy(update={"broker_url": old_url or settings.broker_url})
    ) as broker:
        place = broker.identity.place
    there = [
        each for each in databases if (known := each.installation.broker_place) and known.overlaps(place)
    ]
    if old_url:
        candidates = there or [each for each in databases if each.installation.predates_marks]
    else:
        candidates = [each for each in databases if each not in there] or there
    if not candidates:
        raise NotFound(f"{settings.data_dir} has no data of such a broker.")
    if len(candidates) > 1 and not (old_url or candidates is there):
        places = "; ".join(str(each.installation.broker_place or "an earlier one") for each in candidates)
        raise InvalidInput(f"Say with --from which broker has moved: {places}.")
    # At one address, the data used last is what `up` began for the newcomer.
    return candidates[min(1, len(candidates) - 1)].url


async def _move(settings: Settings) -> None:
    async with _opened(settings) as (database, broker):
        await require_stopped(database)
        before, place = (await Installation.load(database)).broker_place, broker.identity.place
        await accept_broker(database, broker.identity)
        await record_audit(database, actor(), "broker_moved", str(place), {"from": before and str(before)})
    click.echo(plain(f"The data now belongs to {place}. Its pauses, cancels and undo apply there."))


async def _copy(settings: Settings) -> None:
    async with migrated_database(settings) as database:
        installation = await Installation.load(database)
        if not installation.copy_of:
            await require_stopped(database)
            await copies.become_copy(database, installation)
            await record_audit(database, actor(), "database_copied", installation.id, {})


async def _restore(settings: Settings, resume_operations: bool) -> None:
    async with _opened(settings) as (database, broker):
        if original := (await attach(database, broker)).copy_of:
            if await copies.is_running(original, broker.identity):
                raise Conflict(
                    "The original is still running on this broker. Stop it, and try again. "
                    "One that was killed counts as running for up to a minute."
                )
            await detaching.remove_traces(broker, original)
            await copies.become_original(database)
            await record_audit(database, actor(), "database_restored", original, {})
            click.echo("This database now replaces its original. Its pauses, cancels, undo and alerts apply.")
        else:
            click.echo("This database is no copy.")
        if resume_operations:
            click.echo(f"Operations resumed: {await copies.resume_operations(database)}.")
        if queues := await copies.list_interrupted_queues(database):
            click.echo(
                plain(f"An operation was running on {', '.join(map(repr, queues))} at the time of the dump. ")
                + "If the original never finished it, some messages may be waiting for it: "
                "run this again with --resume-operations."
            )


async def _detach(settings: Settings) -> None:
    async with _opened(settings) as (database, broker):
        installation = await attach(database, broker)
        await require_stopped(database)
        await detaching.require_no_operations(database)
        resumes = await detaching.resume_pauses(database, broker)
        for queue, silent in resumes.items():
            await record_audit(database, actor(), "resume", queue, {"unconfirmed": silent})
            click.echo(plain(f"Resumed {queue}."))
        await detaching.remove_traces(broker, installation.id)
        await broker.remove_plugin_routes()
        await detaching.remove_receipts(database, broker)
        await record_audit(database, actor(), "detach", str(broker.identity.place), {})
    if installation.copy_of:
        click.echo(
            "This database is a copy, and has nothing left on the broker. Its original's pauses and event buffer "
            "are untouched. If the original is gone, run `queuescope restored`, and then this again."
        )
    else:
        click.echo("Queuescope has nothing left on the broker.")
    if silent := sorted({name for names in resumes.values() for name in names}):
        raise Conflict(
            plain(f"These workers were told to resume, and did not confirm it: {', '.join(silent)}. ")
            + "If any of them still runs, restart it or run `queuescope detach` again."
        )
