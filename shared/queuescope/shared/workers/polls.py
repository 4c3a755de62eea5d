"""The questions that cost a worker little, however many tasks it holds and whatever their arguments are."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from datetime import datetime

from queuescope.shared.base.clock import now
from queuescope.shared.brokers.base import Broker
from queuescope.shared.brokers.ports.capability import require
from queuescope.shared.brokers.ports.control import REPLY_SECONDS, Command
from queuescope.shared.protocol.routing import Binding, Routes
from queuescope.shared.workers.dialects import why_unasked
from queuescope.shared.workers.replies import read_config, read_report
from queuescope.shared.workers.reports import Worker, WorkerConfig, WorkerReport


@dataclass
class Poll:
    reports: dict[str, WorkerReport]
    # Replies in a format that Queuescope does not load, such as pickle.
    unreadable: int
    # Connections that heard the poll, where the broker says.
    listeners: int | None
    # Why no worker was asked, if so.
    unasked: str | None = None
    asked_at: datetime = field(default_factory=now)
    answered_at: datetime = field(default_factory=now)

    @property
    def running_ids(self) -> set[str]:
        return {task.task_id for report in self.reports.values() for task in report.running or ()}


async def poll_workers(
    broker: Broker,
    *,
    destination: Collection[str] | None = None,
    timeout_seconds: float = REPLY_SECONDS,
    bindings: Iterable[Binding] = (),
) -> Poll:
    """Each worker's pool, queues and running tasks. `add_configs` and `holdings.py` supply the rest."""
    control, asked_at = require(broker.control), now()
    if reason := why_unasked(control):
        return Poll({}, 0, None, reason)
    # With `safe`, a worker replies with the short text of the arguments.
    questions = {"stats": {}, "active_queues": {}, "active": {"safe": True}}
    commands = [Command(method, arguments, destination) for method, arguments in questions.items()]
    stats, queues, active = await control.ask_each(commands, timeout_seconds)
    known = Routes(bindings)
    reports = {
        name: read_report(
            stats.by_worker.get(name), queues.by_worker.get(name), active.by_worker.get(name), known
        )
        for name in {*stats.by_worker, *queues.by_worker, *active.by_worker}
    }
    # A worker that comes or goes in the middle of a poll hears only some of its questions.
    listeners = [each.listeners for each in (stats, queues, active) if each.listeners is not None]
    return Poll(reports, stats.unreadable, max(listeners, default=None), asked_at=asked_at)


async def add_configs(broker: Broker, poll: Poll, before: Iterable[Worker], *, refresh: bool = False) -> None:
    """Carries each over from the last report of the same process, and asks for those that are missing."""
    for worker in before:
        report = poll.reports.get(worker.name)
        if report and worker.report and report.is_same_process(worker.report):
            report.config = worker.report.config
    names = [name for name, report in poll.reports.items() if refresh or report.config is None]
    for name, config in (await ask_configs(broker, names)).items():
        poll.reports[name].config = config


async def ask_configs(broker: Broker, names: Collection[str]) -> dict[str, WorkerConfig]:
    registered = Command("registered", {"taskinfoitems": ["rate_limit", "acks_late"]}, names)
    confs, tasks = await require(broker.control).ask_each([Command("conf", {}, names), registered])
    configs = {name: read_config(confs.by_worker.get(name), lines) for name, lines in tasks.by_worker.items()}
    return {name: config for name, config in configs.items() if config}
