"""Polls the workers ahead of a command, and after it to see whether they obeyed."""

from collections.abc import Collection

from queuescope.api.web.context import Context
from queuescope.shared.base.errors import Conflict, NotFound
from queuescope.shared.workers.polls import Poll, poll_workers
from queuescope.shared.workers.reports import WorkerReport, load_workers
from queuescope.shared.workers.topology import adopt_topology


async def ask_workers(context: Context, names: Collection[str] | None = None) -> Poll:
    """Raises when workers cannot be asked, so call it before changing anything."""
    await adopt_topology(context.database, context.broker)
    poll = await poll_workers(context.broker, destination=names)
    if poll.unasked:
        raise Conflict(poll.unasked)
    return poll


async def ask_worker(context: Context, name: str) -> WorkerReport:
    """The report is empty when it does not answer."""
    return (await ask_workers(context, [name])).reports.get(name, WorkerReport())


async def answering_worker(context: Context, name: str) -> WorkerReport:
    """A command for a silent worker could wait in its mailbox, and strike its successor."""
    if (report := await ask_worker(context, name)).concurrency is not None:
        return report
    if all(worker.name != name for worker in await load_workers(context.database)):
        raise NotFound(f"No worker is called {name!r}.")
    raise Conflict(f"{name} did not answer, so it was left as it is.")
