"""`auto_give_back`: has starving workers return their tasks, without waiting for an operator."""

from collections.abc import Callable, Iterator
from datetime import timedelta
from fnmatch import fnmatchcase

from queuescope.sampler.doctor.facts import free_slots, is_complete, ready
from queuescope.sampler.jobs.watcher import Watcher
from queuescope.shared.base.database import Database
from queuescope.shared.base.resources import load_queries
from queuescope.shared.base.settings import Settings
from queuescope.shared.brokers.base import Broker
from queuescope.shared.brokers.ports.capability import require
from queuescope.shared.doctor.findings import Findings
from queuescope.shared.held.observation import Observation
from queuescope.shared.workers.plugin import GivenBack, able_workers, give_back

# A worker whose every slot has been taken for this long is not merely busy with quick tasks.
_STALLED = timedelta(seconds=2)

_queries = load_queries(__file__, "relief")


def find_hoarded(seen: Observation, is_diagnosed: Callable[[str, str], bool]) -> Iterator[tuple[str, str]]:
    """Each worker with the plugin that holds tasks of a queue behind full slots, while another could run them.

    The doctor needs two polls. One is proof enough when the worker has stalled and the queue is empty.
    """
    reports = seen.poll.reports
    idle = {
        q
        for report in reports.values()
        if is_complete(report) and free_slots(report)
        for q in report.queue_names
    }
    offsets = {worker.name: timedelta(seconds=worker.clock_offset_seconds) for worker in seen.workers}
    for name in able_workers(reports, "give_back"):
        report = reports[name]
        if not report.running or len(report.running) < (report.concurrency or 0):
            continue
        by = seen.poll.answered_at + offsets.get(name, timedelta()) - _STALLED
        has_stalled = all(task.started_at and task.started_at <= by for task in report.running)
        for queue in idle & {task.queue for task in report.reserved or () if task.queue}:
            if (has_stalled and not ready(seen, queue)) or is_diagnosed(name, queue):
                yield name, queue


class AutoGiveBack:
    def __init__(self, settings: Settings, database: Database, broker: Broker, watcher: Watcher) -> None:
        self._settings = settings
        self._database = database
        self._control = require(broker.control)
        self._watcher = watcher
        self._last_seen: Observation | None = None

    async def relieve(self) -> None:
        seen = self._watcher.latest
        if seen is None or seen is self._last_seen:
            return
        self._last_seen = seen
        diagnosis = await Findings.load_fresh(self._database, self._settings) or Findings()
        starving = {
            (each.worker, each.queue) for each in diagnosis.findings if each.kind == "prefetch_starvation"
        }
        hoarded = [
            each for each in find_hoarded(seen, lambda *each: each in starving) if self._covers(each[1])
        ]
        if not hoarded:
            return
        names, queues = (sorted(set(column)) for column in zip(*hoarded, strict=True))
        answers = await give_back(self._control, seen.poll.reports, names, queues)
        for name, answer in answers.items():
            if isinstance(answer, GivenBack) and (answer.count != 0 or answer.remaining):
                details = answer.model_dump(exclude={"worker", "task_ids"}) | {
                    "automatic": True,
                    "queues": queues,
                }
                await self._database.execute(_queries["audit"], name, details)
                # The worker that takes them may be the next to stall.
                self._watcher.poll_within(1.25 * _STALLED.total_seconds())

    def _covers(self, queue: str) -> bool:
        return any(
            queue == pattern or fnmatchcase(queue, pattern) for pattern in self._settings.auto_give_back
        )
