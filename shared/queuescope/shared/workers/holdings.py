"""Where a worker's reserved and delayed tasks come from. The first source that knows a list supplies it:

0. its plugin, if it has one (`plugin.py`);
1. its `stats`, when they prove the list empty or unchanged (`subjects.py`);
2. the broker's unacknowledged messages, when none of them can be its own (`unacked_shares.py`);
3. its events (`receipts.py`);
4. the worker itself, unless that would hurt it or lately did (`listings.py`);
5. the unacknowledged messages that no other worker can have.

ETA tasks that none of these lists are counted from `stats`. What is left stays None, with the reason.
"""

from collections.abc import Collection, Iterable, Sequence
from datetime import timedelta

from queuescope.shared.base.database import Database
from queuescope.shared.brokers.base import Broker
from queuescope.shared.brokers.ports.capability import require
from queuescope.shared.brokers.ports.unacked import Unacked
from queuescope.shared.protocol.routing import Binding, Routes
from queuescope.shared.workers.listings import EVENTS_WOULD_TELL, ask_for_lists, resting
from queuescope.shared.workers.plugin import add_plugin_lists
from queuescope.shared.workers.polls import Poll, add_configs, poll_workers
from queuescope.shared.workers.prefetch import count_etas
from queuescope.shared.workers.rate_limits import account_for_limited
from queuescope.shared.workers.receipts import (
    MARGIN,
    Coverage,
    Followed,
    follow_events,
    read_coverage,
    summarize_delayed,
)
from queuescope.shared.workers.reports import DelayedGroup, TakenTask, Worker, load_workers
from queuescope.shared.workers.subjects import MOST_LISTED, Subject, has_free_slot
from queuescope.shared.workers.unacked_shares import UnackedShares

_PARTS = ("reserved", "delayed")
# A worker sends an event within this time of what it reports.
_EVENT_DELAY = timedelta(seconds=0.1)


async def look_at_workers(database: Database, broker: Broker, bindings: Collection[Binding]) -> Poll:
    """A whole poll for an action, which needs the lists as they are now."""
    before = await load_workers(database)
    poll = await poll_workers(broker, bindings=bindings)
    await add_configs(broker, poll, before)
    unacked = await broker.unacked.read() if broker.unacked else None
    await add_holdings(database, broker, poll, before, Routes(bindings), unacked, up_to_date=True)
    return poll


async def add_holdings(
    database: Database,
    broker: Broker,
    poll: Poll,
    before: Iterable[Worker],
    routes: Routes,
    unacked: Sequence[Unacked] | None,
    *,
    up_to_date: bool = False,
) -> None:
    """Fills in the poll's reports. Unless they must be `up_to_date`, lists may be as old as ingest is behind."""
    stored = {worker.name: worker for worker in before}
    everybody = [
        Subject.of(name, report, stored.get(name), poll.asked_at) for name, report in poll.reports.items()
    ]
    subjects = [
        each for each in everybody if None not in (each.report.pid, each.report.queues, each.report.running)
    ]
    shares = (
        None
        if unacked is None
        else UnackedShares(unacked, subjects, poll.running_ids, routes, poll.asked_at.timestamp())
    )
    sources = _Sources(database, broker, subjects, routes, shares)
    sources.deduce()
    await sources.ask_plugins()
    if up_to_date and shares:
        # There it is known which questions are harmless, and an answer is quicker than ingest.
        await sources.ask()
    await sources.follow(poll, up_to_date=up_to_date)
    await sources.ask()
    sources.fall_back(is_everybody=len(subjects) >= (poll.listeners or 0))
    for subject in subjects:
        await sources.finish(subject)


class _Sources:
    def __init__(
        self,
        database: Database,
        broker: Broker,
        subjects: list[Subject],
        routes: Routes,
        shares: UnackedShares | None,
    ) -> None:
        self._database = database
        self._control = require(broker.control)
        self._one_window = broker.traits.window_grows
        self._subjects = subjects
        self._routes = routes
        self._shares = shares
        self._coverage: Coverage | None = None
        self._followed: dict[str, Followed] = {}
        self._limited_known: set[str] = set()
        # Whole lists from events that have a flaw, for when the worker cannot be asked.
        self._second_best: dict[tuple[str, str], list[TakenTask]] = {}

    def _lacking(self, part: str) -> list[Subject]:
        return [each for each in self._subjects if getattr(each.report, part) is None]

    def deduce(self) -> None:
        for subject in self._subjects:
            subject.deduce_from_stats(one_window=self._one_window)
        if shares := self._shares:
            for subject in self._lacking("delayed"):
                if not shares.candidates(subject, "delayed"):
                    subject.report.delayed = []
                    subject.learn_multiplier()
            for subject in self._lacking("reserved"):
                if not shares.candidates(subject, "reserved"):
                    subject.report.reserved = []

    async def ask_plugins(self) -> None:
        self._limited_known = await add_plugin_lists(self._control, self._subjects)

    async def follow(self, poll: Poll, *, up_to_date: bool) -> None:
        lacking = [each for part in _PARTS for each in self._lacking(part)]
        # The first events of a worker with `-E` may be on their way, and would spare it the question.
        waits = any(
            (up_to_date and each.tracking.sends_events is not False) or _may_soon_report(each)
            for each in lacking
        )
        coverage = await read_coverage(self._database, poll.answered_at + _EVENT_DELAY if waits else None)
        if coverage is None:
            return
        self._coverage = coverage
        queues = self._shares.queues if self._shares else {}
        self._followed = await follow_events(self._database, self._subjects, coverage, queues)
        known = {task.task_id for each in self._subjects for task in each.report.taken}
        known |= {task.task_id for each in self._followed.values() for task in each.due}
        for subject in self._subjects:
            if followed := self._followed.get(subject.name):
                subject.tracking.listed_at = min(coverage.until, poll.asked_at)
                self._take_delayed(subject, followed)
                self._take_due(subject, followed, is_doubted=self._has_unexplained(subject, coverage, known))

    def _take_delayed(self, subject: Subject, followed: Followed) -> None:
        tasks, expected = followed.delayed, subject.likely_etas
        agrees = len(tasks) == expected
        if subject.report.delayed is not None or subject.has_too_many_etas:
            return
        # Events lag behind the prefetch count, so only a count that stands still can contradict them.
        is_doubted = subject.is_steady and count_etas(subject.report, 1) is not None and not agrees
        if is_doubted and subject.proven_etas is not None:
            return
        if followed.has_all_delayed or (agrees and subject.proven_etas is not None):
            self._offer(subject, "delayed", tasks, is_doubted=is_doubted)
            if subject.tracking.multiplier is None and agrees:
                subject.learn_multiplier()

    def _take_due(self, subject: Subject, followed: Followed, *, is_doubted: bool) -> None:
        report = subject.report
        running = {task.task_id for task in report.running or ()}
        tasks = [task for task in followed.due if task.task_id not in running]
        limits = report.config.rate_limits if report.config else {}
        if subject.name not in self._limited_known:
            report.limited = [task for task in tasks if task.task_name in limits]
        if has_free_slot(report):
            tasks = [task for task in tasks if task.task_name not in limits]
        fills_window = report.delayed == [] and subject.fills_window(
            followed.due, one_window=self._one_window
        )
        if report.reserved is None and (followed.has_all_due or fills_window):
            self._offer(subject, "reserved", tasks, is_doubted=is_doubted)

    def _offer(
        self, subject: Subject, part: str, tasks: list[TakenTask], *, is_doubted: bool = False
    ) -> None:
        if is_doubted or any(task.queue is None for task in tasks):
            self._second_best[subject.name, part] = tasks
        else:
            setattr(subject.report, part, tasks)

    def _has_unexplained(self, subject: Subject, coverage: Coverage, known: Collection[str]) -> bool:
        """A message that it may hold, and whose receipt should be stored by now, is on nobody's list."""
        settled = (coverage.until + subject.clock_offset - MARGIN).timestamp()
        return any(
            held.header.task_id not in known and max(held.entry.taken_at, held.header.eta or 0) < settled
            for held in (self._shares.candidates(subject, "reserved") if self._shares else ())
        )

    async def ask(self) -> None:
        wanted = {
            part: [each for each in self._lacking(part) if not self._why_spared(each, part)]
            for part in _PARTS
        }
        await ask_for_lists(self._control, wanted, self._routes)
        for subject in wanted["delayed"]:
            subject.learn_multiplier()

    def _why_spared(self, subject: Subject, part: str) -> str | None:
        if part == "delayed" and subject.has_too_many_etas:
            return f"It holds over {MOST_LISTED:,} ETA tasks, and listing them would stall it."
        if self._shares and self._shares.would_hurt(subject, part):
            return f"It may hold tasks whose arguments are too large or too odd to list. {EVENTS_WOULD_TELL}"
        return resting(subject, part)

    def fall_back(self, *, is_everybody: bool) -> None:
        for part in _PARTS:
            for subject in self._lacking(part):
                setattr(subject.report, part, self._second_best.get((subject.name, part)))
            for subject in self._lacking(part):
                if self._shares and is_everybody and not (part == "delayed" and subject.has_too_many_etas):
                    self._eliminate(subject, part, self._shares)

    def _eliminate(self, subject: Subject, part: str, shares: UnackedShares) -> None:
        left = shares.by_elimination(subject, part, self._subjects)
        # What a dead worker left behind looks the same, so the number must fit.
        if left is None or len(left) > (subject.report.prefetch_count or len(left)):
            return
        if len(left) == subject.likely_etas if part == "delayed" else not has_free_slot(subject.report):
            setattr(subject.report, part, [held.as_task(part) for held in left])

    async def finish(self, subject: Subject) -> None:
        report = subject.report
        # The sources are moments apart, so a task that moved on in between is in two lists.
        running = {task.task_id for task in report.running or ()}
        report.reserved = report.reserved and [
            task for task in report.reserved if task.task_id not in running
        ]
        reserved = {task.task_id for task in report.reserved or ()}
        report.limited = [task for task in report.limited if task.task_id not in reserved]
        if subject.name not in self._limited_known:
            account_for_limited(subject, self._coverage)
        if report.delayed is None:
            report.delayed_summary = await self._count_delayed(subject)
        reasons = (self._why_spared(subject, part) for part in _PARTS if getattr(report, part) is None)
        report.unlisted_reason = next(filter(None, reasons), None)

    async def _count_delayed(self, subject: Subject) -> list[DelayedGroup] | None:
        count = subject.likely_etas if subject.has_too_many_etas else subject.proven_etas
        if count is None:
            return None
        groups = await summarize_delayed(self._database, subject) if subject.name in self._followed else []
        unexplained = count - sum(group.count for group in groups)
        # Events can be whole and still differ a little, since they lag.
        if subject.name in self._followed and abs(unexplained) <= count // 100 and not subject.is_steady:
            return groups
        rest = DelayedGroup(
            queue=subject.only_queue, task_name=None, count=unexplained if unexplained >= 0 else count
        )
        return [*(groups if unexplained >= 0 else ()), *([rest] if rest.count else ())]


def _may_soon_report(subject: Subject) -> bool:
    is_configured = subject.report.config is not None and subject.report.config.sends_task_events
    return (
        subject.tracking.sends_events is None
        and not is_configured
        and subject.previous is not None
        and not subject.is_steady
    )
