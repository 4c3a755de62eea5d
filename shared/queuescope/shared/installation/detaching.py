"""What an installation leaves on its broker and its workers, and taking that away."""

from queuescope.shared.base.database import Database
from queuescope.shared.base.errors import Conflict
from queuescope.shared.base.resources import load_queries
from queuescope.shared.brokers.base import Broker
from queuescope.shared.brokers.ports.events import buffer_name
from queuescope.shared.installation.record import Installation
from queuescope.shared.queues.pauses import Pauses
from queuescope.shared.workers.topology import adopt_topology

_queries = load_queries(__file__, "detaching")


async def list_leftovers(database: Database, broker: Broker) -> list[str]:
    """In words for a sentence."""
    installation = await Installation.load(database)
    paused = await Pauses(database, broker).unsettled() if broker.control else {}
    left = [f"a pause of {queue!r}" for queue in sorted(paused)]
    if broker.events and await broker.events.has_buffer(buffer_name(installation.id)):
        left.append("its event buffer")
    if await broker.identity.is_marked(installation.id):
        left.append("the mark by which it knows the broker")
    return left


async def require_no_operations(database: Database) -> None:
    """One that was interrupted may have messages set aside on the broker, which only it can sort out."""
    if queues := [row["queue"] for row in await database.fetch(_queries["unfinished_operations"])]:
        where = " and ".join(repr(queue) if queue else "chosen runs" for queue in queues)
        raise Conflict(
            f"An operation on {where} is unfinished. Start Queuescope, let it finish, and try again."
        )


async def resume_pauses(database: Database, broker: Broker) -> dict[str, list[str]]:
    """For each queue, the workers that were not seen to consume it again. They stay owed their resume."""
    if not broker.control:
        return {}
    await adopt_topology(database, broker)
    pauses = Pauses(database, broker)
    silent = {}
    for queue in sorted(await pauses.unsettled()):
        async with pauses.locked(queue) as record:
            await record.end()
            stopped = {each.worker for each in await record.stopped()}
        started, replaced = await pauses.restart(queue, stopped)
        silent[queue] = sorted(stopped - started - replaced)
    return silent


async def remove_traces(broker: Broker, installation_id: str) -> None:
    if broker.events:
        await broker.events.remove_buffer(buffer_name(installation_id))
    await broker.identity.unmark(installation_id)


async def remove_receipts(database: Database, broker: Broker) -> None:
    await broker.purge.drop_receipts(await database.fetchval(_queries["give_up_receipts"]))
    if broker.publish:
        await broker.publish.drop_receipts(await database.fetchval(_queries["own_retries"]))
