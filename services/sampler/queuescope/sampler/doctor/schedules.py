"""Names the schedules that have missed a turn, and tells when beat itself is the likely cause."""

from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from queuescope.sampler.doctor.facts import LISTED
from queuescope.sampler.doctor.wording import celery, some_of
from queuescope.shared.base.database import Database
from queuescope.shared.base.resources import load_queries
from queuescope.shared.base.wording import counted
from queuescope.shared.doctor.findings import Finding, Fix
from queuescope.shared.held.observation import Observation
from queuescope.shared.schedules.rhythms import Rhythm

_DISMISS = Fix(
    title="If it was removed or moved on purpose, dismiss or restate it on the Schedules page",
    cost="A dismissed schedule is no longer watched.",
)

_queries = load_queries(__file__, "schedules")


class Late(NamedTuple):
    task_name: str
    rhythm: str
    queue: str | None
    sends_seen: bool
    last_at: datetime | None
    due_at: datetime
    late_at: datetime


class Totals(NamedTuple):
    schedules: int
    late: int
    # The latest arrival of any schedule.
    last_at: datetime | None


async def check_schedules(database: Database, seen: Observation, *, workers_report: bool) -> list[Finding]:
    rows = await database.fetch(_queries["late"], LISTED)
    if not rows:
        return []
    at = seen.began_at.timestamp()
    late = [Late(name, Rhythm(**rhythm).describe(at), *rest) for name, rhythm, *rest in rows]
    totals = Totals(*(await database.fetch(_queries["totals"]))[0])
    # A task sent to one of these would have been received at once, and its worker would have said so.
    consumed = {queue for report in seen.poll.reports.values() for queue in report.queue_names}
    clear: set[str | None] = {
        name for name, depth in seen.depths.items() if depth.ready == 0 and name in consumed
    }
    if clear and all(depth.ready == 0 for depth in seen.depths.values()):
        clear.add(None)
    return list(find_late_schedules(late, totals, clear if workers_report else ()))


def find_late_schedules(
    late: Sequence[Late], totals: Totals, clear_queues: Collection[str | None]
) -> Iterator[Finding]:
    """None among the `clear_queues` stands for a queue that no event has named."""
    # A task that has never been seen may only be misspelt.
    unsent = [each for each in late if each.last_at and (each.sends_seen or each.queue in clear_queues)]
    # Slower schedules are not due yet when beat stops, so it is enough that nothing has come since.
    since_silence = [each for each in unsent if totals.last_at and each.due_at > totals.last_at]
    all_late = totals.late >= totals.schedules
    if len(since_silence) > 1 or (all_late and since_silence):
        yield _beat_stopped(unsent, totals, all_late=all_late)
        late = [each for each in late if each not in unsent]
    for each in late:
        yield _schedule_late(each, is_unsent=each in unsent)


def _beat_stopped(late: Sequence[Late], totals: Totals, *, all_late: bool) -> Finding:
    names = sorted(each.task_name for each in late)
    if totals.schedules == 1:
        extent = f"The only schedule, {names[0]}, is late"
    elif all_late:
        extent = f"All {counted(totals.schedules, 'schedule')} are late ({some_of(names)})"
    else:
        extent = f"{some_of(names)} are late"
    return Finding(
        kind="beat_stopped",
        severity="critical" if len(late) > 1 else "warning",
        summary=f"{extent}, and no scheduled task has come since {_time(totals.last_at)}: beat has probably stopped.",
        evidence={"task_names": names, "late": totals.late, "schedules": totals.schedules},
        fixes=[
            Fix(
                title="Look at beat's process and log, and start it if it is gone",
                command=celery("beat"),
                cost="Make sure that the old one has ended: two beats send every task twice.",
            ),
            _DISMISS,
        ],
        will_not_help=["More workers: the tasks are not being sent."],
        key="beat_stopped",
        since=min(each.late_at for each in late),
    )


def _schedule_late(late: Late, *, is_unsent: bool) -> Finding:
    if not late.last_at:
        what = "no task of that name has ever been seen"
    elif late.sends_seen:
        what = "it has not been sent"
    elif is_unsent:
        what = "no worker has received it, and its queue is empty"
    else:
        what = (
            "no worker has reported it. Without sent events, it may have been sent and still wait in a queue"
        )
    fixes = [
        Fix(title="Check its entry in beat's schedule, or whatever else sends it", cost="None."),
        _DISMISS,
    ]
    if late.last_at and not late.sends_seen:
        setting = "task_send_sent_event = True"
        fixes.append(Fix(title="Turn sent events on in beat", setting=setting, cost="A restart of beat."))
    return Finding(
        kind="schedule_late",
        severity="warning",
        queue=late.queue,
        summary=f"{late.task_name} is late. It runs {late.rhythm} and was due at {_time(late.due_at)}, but {what}.",
        evidence={"task_name": late.task_name, "due_at": _time(late.due_at), "last_at": _time(late.last_at)},
        fixes=fixes,
        key=f"schedule_late:{late.task_name}",
        since=late.late_at,
    )


def _time(at: datetime | None) -> str:
    return f"{at:%Y-%m-%d %H:%M:%S} UTC" if at else "never"
