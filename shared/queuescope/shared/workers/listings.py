"""The costly questions, `reserved` and `scheduled`, and the rests that a worker gets from them.

A worker answers on its main loop, with the full arguments of every task. If its serializer cannot write one, it
logs a traceback and drops the commands that wait in its mailbox.
"""

from collections.abc import Mapping, Sequence
from datetime import timedelta

from queuescope.shared.base.clock import now
from queuescope.shared.brokers.ports.control import Command, Control
from queuescope.shared.protocol.routing import Routes
from queuescope.shared.workers.replies import read_tasks
from queuescope.shared.workers.reports import Rest
from queuescope.shared.workers.subjects import Subject

# A reply up to this size costs a worker a few milliseconds. A larger one earns it a rest.
CHEAP_BYTES = 100_000
_BYTES_PER_SECOND = 50_000
_REPLY_SECONDS = 3.0
_FIRST_REST = timedelta(minutes=5)
_FORGIVEN_AFTER = timedelta(days=1)
_METHODS = {"reserved": "reserved", "delayed": "scheduled"}
EVENTS_WOULD_TELL = "With task events and sent events on, there is no need to ask."


def resting(subject: Subject, part: str) -> str | None:
    rest = subject.tracking.rests.get(part)
    return rest.reason if rest and rest.until > now() else None


async def ask_for_lists(control: Control, wanted: Mapping[str, Sequence[Subject]], routes: Routes) -> None:
    """Sets `reserved` or `delayed` in the reports of the workers that are wanted for that part."""
    commands = [Command(_METHODS[part], {}, [each.name for each in wanted[part]]) for part in wanted]
    for part, replies in zip(wanted, await control.ask_each(commands, _REPLY_SECONDS), strict=True):
        for subject in wanted[part]:
            tasks = read_tasks(replies.by_worker.get(subject.name), subject.report, routes)
            setattr(subject.report, part, tasks)
            if rest := _earned_rest(
                subject, part, None if tasks is None else replies.size_bytes[subject.name]
            ):
                subject.tracking.rests[part] = rest


def _earned_rest(subject: Subject, part: str, reply_bytes: int | None) -> Rest | None:
    last = subject.tracking.rests.get(part)
    failures = last.failures if last and now() - last.until < _FORGIVEN_AFTER else 0
    if reply_bytes is None:
        # A solo worker is silent whenever a task comes between two questions.
        is_busy = subject.report.pool == "solo" and not failures
        return Rest(
            until=now() + (_FIRST_REST / 30 if is_busy else _FIRST_REST * 4 ** min(failures, 4)),
            failures=failures + 1,
            reason="It failed to list what it holds, as a worker does when an argument is too large or cannot "
            f"be serialized, so it is left alone for now. {EVENTS_WOULD_TELL}",
        )
    if reply_bytes <= CHEAP_BYTES:
        return None
    return Rest(
        until=now() + timedelta(seconds=(reply_bytes - CHEAP_BYTES) / _BYTES_PER_SECOND),
        failures=failures,
        reason=f"Listing what it holds takes {reply_bytes / 1e6:.1f} MB, so it is seldom asked. {EVENTS_WOULD_TELL}",
    )
