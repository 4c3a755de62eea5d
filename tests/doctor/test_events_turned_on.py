"""The finding that events are off goes once they are turned on, though the worker stays idle."""

from datetime import timedelta
from types import SimpleNamespace

from queuescope.sampler.doctor.events import EventRecord, Mark, WorkerTotals, find_disabled_events
from queuescope.shared.base.clock import now
from queuescope.shared.workers.reports import WorkerReport


def test_only_tasks_that_ran_after_the_order_speak_against_it():
    record, report, start = EventRecord(), WorkerReport(pid=1), now()
    seen = SimpleNamespace(
        workers=[SimpleNamespace(name="a", report=report)], poll=SimpleNamespace(reports={"a": report})
    )

    def runs_a_task_unheard(minute):
        times = (start + timedelta(minutes=minute, seconds=n) for n in (0, 5))
        first, last = (
            Mark(at, at, {"a": WorkerTotals(1, 9000, started, [], False, None)}, {}, True)
            for started, at in enumerate(times)
        )
        record.note(first, last, [], [])

    def is_found():
        return any(find_disabled_events(SimpleNamespace(seen=seen), record))

    runs_a_task_unheard(minute=-2)
    assert is_found()
    record.note_turned_on(seen, {"a"})
    assert not is_found()
    runs_a_task_unheard(minute=-1)  # ingest was behind
    assert not is_found()
    record.note_turned_on(seen, set())
    assert is_found()
    record.note_turned_on(seen, {"a"})
    runs_a_task_unheard(minute=5)
    assert is_found()
