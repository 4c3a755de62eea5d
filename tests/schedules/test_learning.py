"""Lives through weeks of arrivals as the sampler would, one at a time."""

import random
from datetime import UTC, datetime
from itertools import accumulate, pairwise, takewhile
from zoneinfo import ZoneInfo

import pytest
from cronsim import CronSim

from queuescope.sampler.schedules.learning import LATEST, learn, worth_keeping
from queuescope.shared.schedules.rhythms import DAY, HOUR, WEEK, Rhythm
from queuescope.shared.schedules.turns import Coverage, next_turn

WATCHED = Coverage()
# Mondays, with both Europe's and America's change of the clocks in the weeks that follow.
SPRING, AUTUMN = (datetime(2026, *day, tzinfo=UTC).timestamp() for day in ((2, 9), (9, 28)))


def crontab(expression, zone="UTC", start=SPRING, days=60):
    jitter = random.Random(1)
    turns = (turn.timestamp() for turn in CronSim(expression, datetime.fromtimestamp(start, ZoneInfo(zone))))
    return [at + jitter.uniform(0, 0.1) for at in takewhile(lambda at: at < start + days * DAY, turns)]


def live_through(arrivals, coverage=WATCHED):
    """The last rhythm, and the times at which it was called late."""
    kept, rhythm, alarms = [], None, []
    for index, (at, following) in enumerate(pairwise([*arrivals, None])):
        kept.append(at)
        # Learning in the middle of a steady stretch changes nothing, and would make the test slow.
        if rhythm and following and following - at < 1000 and index % 50:
            continue
        rhythm = learn(kept, coverage, rhythm)
        kept = worth_keeping(kept, rhythm)
        if rhythm and following and (late_at := next_turn(rhythm, at, coverage).late_at) < following:
            alarms.append(late_at)
    return rhythm, alarms


@pytest.mark.parametrize("start", [SPRING, AUTUMN])
@pytest.mark.parametrize(
    ("expression", "zone", "period"),
    [
        ("0 2 * * *", "UTC", DAY),
        ("30 2 * * *", "Europe/Berlin", DAY),
        ("0 2 * * 1-5", "America/Los_Angeles", DAY),
        ("0 2 * * 1-5", "Asia/Tokyo", DAY),
        ("0 6,18 * * *", "Europe/London", 12 * HOUR),
        ("0 9,17 * * *", "America/Chicago", 8 * HOUR),
        ("0 */6 * * *", "Europe/Paris", 6 * HOUR),
        ("0 8 * * 1", "America/New_York", WEEK),
        ("0 8 * * 1,3,5", "Australia/Sydney", 2 * DAY),
    ],
)
def test_a_crontab_is_learned_and_never_late_through_daylight_saving(expression, zone, period, start):
    *arrivals, missed = crontab(expression, zone, start)
    rhythm, alarms = live_through(arrivals)
    assert (rhythm.period_seconds, alarms) == (period, [])
    turn = next_turn(rhythm, arrivals[-1], WATCHED)
    assert turn.due_at == pytest.approx(missed, abs=1)
    assert turn.late_at < missed + 1.3 * HOUR


@pytest.mark.parametrize(
    ("expression", "zone"), [("*/15 9-17 * * 1-5", "America/Denver"), ("0 9-17 * * 1-5", "Asia/Kolkata")]
)
def test_office_hours_are_late_only_on_their_first_night_and_weekend(expression, zone):
    arrivals = crontab(expression, zone, days=33)
    rhythm, alarms = live_through(arrivals)
    assert len(alarms) <= 2 and all(at < SPRING + WEEK for at in alarms)
    assert next_turn(rhythm, arrivals[-4], WATCHED).due_at == pytest.approx(arrivals[-3], abs=1)


@pytest.mark.parametrize("period", [1, 2.5, 30, 900, 1000, HOUR, 7 * HOUR, 2 * DAY])
def test_an_interval_is_learned_within_a_dozen_runs(period):
    rhythm, alarms = live_through([SPRING + 17 + turn * (period + 0.004) for turn in range(12)])
    assert (rhythm.period_seconds, rhythm.slots, alarms) == (period, [], [])


def test_an_interval_outlasts_an_outage_and_runs_by_hand():
    arrivals = [SPRING + 60 * turn for turn in range(30)]
    arrivals += [SPRING + 9_013 + 60 * turn for turn in range(8)]
    rhythm, alarms = live_through(sorted([*arrivals, SPRING + 615, SPRING + 9_100]))
    assert rhythm.period_seconds == 60 and len(alarms) == 1


def test_a_schedule_that_was_moved_or_slowed_is_followed():
    moved = crontab("0 2 * * *", days=14) + crontab("0 5 * * *", start=SPRING + 14 * DAY, days=5)
    assert live_through(moved)[0].describe(SPRING).endswith("at 05:00 UTC")
    slowed = list(accumulate([SPRING, *[60] * 80, *[600] * 16]))
    assert live_through(slowed)[0].period_seconds == 600


def test_several_entries_of_one_task_are_one_schedule():
    arrivals = [at + entry / 100 for at in crontab("*/5 * * * *", days=0.1) for entry in range(3)]
    assert live_through(arrivals)[0].period_seconds == 300


def test_the_first_of_the_month_is_no_weekly_time():
    assert live_through(crontab("0 0 1 * *", days=800)) == (None, [])


def test_rhythms_read_as_people_say_them():
    said = [
        live_through(crontab(each, days=15))[0].describe(SPRING) for each in ("0 2 * * 1-5", "0 6,18 * * *")
    ]
    assert said == ["Mon to Fri at 02:00 UTC", "every 12 h"]


def random_traffic(chance):
    mean = 10 ** chance.uniform(-0.5, 5.5)
    return [chance.expovariate(1 / mean) for _ in range(100)]


def bursts(chance):
    """Evenly paced or not, after a first look at the silences between them."""
    pace, gaps = chance.choice([0.01, 0.3, 1, 5]), []
    while len(gaps) < 100:
        gaps.append(chance.expovariate(1 / 600) + 300)
        gaps += [pace * chance.uniform(0.98, 1.02) for _ in range(chance.randint(2, 30))]
    return gaps


@pytest.mark.parametrize("names", [60, pytest.param(1000, marks=pytest.mark.chaos)])
@pytest.mark.parametrize("traffic", [random_traffic, bursts])
def test_bursts_and_random_traffic_are_not_schedules(traffic, names):
    chance, mistaken = random.Random(7), 0
    for _ in range(names):
        arrivals = list(accumulate([SPRING, *traffic(chance)]))
        mistaken += any(learn(arrivals[:end][-LATEST:], WATCHED) for end in range(1, len(arrivals)))
    print(f"{mistaken} of {names} names were ever taken for schedules")
    assert mistaken <= names // 1000


def test_a_turn_in_a_gap_is_excused_and_the_next_is_not():
    arrivals = crontab("0 2 * * *", days=10)
    rhythm, last = learn(arrivals, WATCHED), arrivals[-1]
    elsewhere = Coverage(gaps=[(last + HOUR, last + 5 * HOUR)])
    assert next_turn(rhythm, last, elsewhere) == next_turn(rhythm, last, WATCHED)
    turn = next_turn(rhythm, last, Coverage(gaps=[(last + DAY - 60, last + DAY + 60)]))
    assert turn.excused and turn.due_at == pytest.approx(last + 2 * DAY, abs=1)


def test_a_gap_teaches_no_day_off():
    arrivals = crontab("0 2 * * *", days=10)
    hidden = arrivals.pop(4)
    assert len(learn(arrivals, Coverage(gaps=[(hidden - HOUR, hidden + HOUR)])).slots) == 7


def test_a_cron_expression_follows_its_zone():
    before = datetime(2026, 3, 28, 8, tzinfo=UTC).timestamp()
    rhythm = Rhythm.of_cron("0 9 * * *", "Europe/Berlin", before)
    assert (rhythm.period_seconds, next_turn(rhythm, before, WATCHED).due_at) == (DAY, before + 23 * HOUR)
