from datetime import UTC, datetime, timedelta

import pytest

from queuescope.sampler.doctor.schedules import Late, Totals, find_late_schedules

LAST = datetime(2026, 5, 4, 12, tzinfo=UTC)
DUE = LAST + timedelta(minutes=1)


def late(name, sends_seen=True, last_at=LAST):
    return Late(name, "every 1 min", "celery", sends_seen, last_at, DUE, DUE + timedelta(minutes=2))


@pytest.mark.parametrize(
    ("overdue", "schedules", "latest", "clear", "kinds"),
    [
        ([late("a")], 1, LAST, [], ["beat_stopped"]),
        # A nightly one is not due yet.
        ([late("a"), late("b")], 3, LAST, [], ["beat_stopped"]),
        ([late("a")], 3, LAST, [], ["schedule_late"]),
        # Another has come since.
        ([late("a"), late("b")], 3, DUE + timedelta(seconds=30), [], ["schedule_late"] * 2),
        ([late("a", False), late("b", False)], 2, LAST, [], ["schedule_late"] * 2),
        ([late("a", False), late("b", False)], 2, LAST, ["celery"], ["beat_stopped"]),
        ([late("misspelt", False, None)], 1, None, ["celery"], ["schedule_late"]),
    ],
)
def test_beat_is_blamed_only_when_nothing_is_sent(overdue, schedules, latest, clear, kinds):
    findings = list(find_late_schedules(overdue, Totals(schedules, len(overdue), latest), clear))
    assert [finding.kind for finding in findings] == kinds
    assert all(any(each.task_name in finding.summary for finding in findings) for each in overdue)
