"""The finding that events are off spares workers whose events are on."""

from datetime import timedelta
from types import SimpleNamespace

from queuescope.sampler.doctor.events import EventRecord, Mark, WorkerTotals, find_disabled_events
from queuescope.sampler.doctor.job import Doctor
from queuescope.shared.base.clock import now
from queuescope.shared.base.settings import Settings
from queuescope.shared.workers.reports import WorkerReport
from tests.support.events import store, whole_run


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


async def test_each_worker_that_reported_its_share_of_a_broadcast_was_heard(database):
    start, end = now() - timedelta(seconds=10), now()
    at = start.timestamp() + 1
    await store(
        database, [*whole_run("all", at, worker="a", error="OSError()"), *whole_run("all", at, worker="b")]
    )
    await database.execute("UPDATE installation SET covered = tstzmultirange(tstzrange($1, $2))", start, end)
    first, last = (
        Mark(at, at, dict.fromkeys("abc", WorkerTotals(1, 9000, started, ["celery"], False, None)), {}, True)
        for started, at in enumerate((start, end))
    )
    doctor = Doctor(Settings(), database, broker=None, watcher=None)
    await doctor._compare(first, last)
    assert doctor._events.unreported == {("c", 1): 1}
