import pickle
import shlex

import numpy as np
import orjson
import pydantic
import pytest

from queuescope.api.features.whatif.fleet import Fleet, ModelledWorker
from queuescope.api.features.whatif.predict import MAX_LISTED_TASKS, Question, predict
from queuescope.api.features.whatif.recording import MAX_RUNS, Recording
from queuescope.api.features.whatif.scenarios import Scenario
from queuescope.api.features.whatif.summary import sum_up
from queuescope.api.features.whatif.waits import Wait
from queuescope.shared.base.errors import InvalidInput
from queuescope.shared.brokers.rabbitmq.broker import RabbitBroker
from queuescope.shared.brokers.redis.broker import RedisBroker
from queuescope.shared.protocol.traits import Traits

REDIS, RABBITMQ = RedisBroker.traits, RabbitBroker.traits


def fleet(count=3, broker=REDIS, version="5.7.0"):
    return Fleet(broker, tuple(ModelledWorker(f"w{n}", 1, version=version) for n in range(count)))


def mixed_rows(report="report", report_s=8.0):
    hooks = [("hook", 1.8e9 + n * 0.25, 0.02, None) for n in range(120)]
    return hooks + [(report, 1.8e9 + 0.1 + n * 10, report_s, None) for n in range(3)]


def outcomes(rows, workers, *custom, queue="q"):
    return {
        each.name: each
        for each in predict(queue, Recording.from_rows(rows), workers, Question(custom)).scenarios
    }


def test_the_fixes_for_starvation_are_predicted_to_end_it():
    result = outcomes(mixed_rows(), fleet())
    assert list(result) == [
        "current",
        "multiplier_1",
        "multiplier_1_acks_late",
        "disable_prefetch",
        "split_queues",
        "double_concurrency",
        "give_back",
    ]
    assert result["current"].wait.p95 > 3
    for fix in ("multiplier_1_acks_late", "disable_prefetch", "split_queues"):
        assert result[fix].wait.p95 < 0.1
    assert [(task.name, task.runs) for task in result["current"].tasks] == [("hook", 120), ("report", 3)]
    assert result["double_concurrency"].slots == 6


def test_settings_are_python_that_celery_can_load():
    name = 'it\'s\n"odd"'
    result = outcomes(mixed_rows(report=name), fleet(), queue="my queue")
    loaded = {}
    for scenario in ("multiplier_1_acks_late", "disable_prefetch", "split_queues", "double_concurrency"):
        exec("\n".join(result[scenario].settings), {}, loaded)
    assert loaded == {
        "worker_prefetch_multiplier": 1,
        "task_acks_late": True,
        "worker_disable_prefetch": True,
        "task_routes": {name: {"queue": "my queue.long"}},
        "worker_concurrency": 2,
    }
    assert [shlex.split(command)[5:] for command in result["split_queues"].commands] == [
        ["my queue", "-c", "1", "--prefetch-multiplier", "4"],
        ["my queue.long", "-c", "1", "--prefetch-multiplier", "1"],
    ]
    assert "idempotent" in result["multiplier_1_acks_late"].cost


@pytest.mark.parametrize(
    ("workers", "cause"),
    [
        (fleet(broker=RABBITMQ), "only on Redis"),
        (fleet(version="5.5.3"), "w0 runs 5.5.3"),
        (fleet(version=None), "unknown"),
    ],
)
def test_disable_prefetch_is_not_offered_where_it_does_nothing(workers, cause):
    result = outcomes(mixed_rows(), workers)["disable_prefetch"]
    assert (result.wait, result.settings) == (None, ())
    assert cause in result.reason


@pytest.mark.parametrize("version", ["5.6.0rc1", "5.10.0", "6.0"])
def test_later_versions_can_disable_prefetch(version):
    assert outcomes(mixed_rows(), fleet(version=version))["disable_prefetch"].reason is None


@pytest.mark.parametrize(
    ("count", "report_s", "division", "added"),
    [(1, 2, (1, 1), True), (2, 8, (1, 1), False), (2, 15, (1, 2), True), (4, 15, (1, 3), False)],
)
def test_a_split_adds_a_worker_only_when_it_must(count, report_s, division, added):
    result = outcomes(mixed_rows(report_s=report_s), fleet(count))["split_queues"]
    split = result.split
    assert (split.short.tasks, split.long.tasks) == (("hook",), ("report",))
    assert (len(split.short.workers), len(split.long.workers)) == division
    assert split.needs_added_worker is added
    assert ("1 more worker" in result.cost) is added


def test_like_runtimes_have_nothing_to_split():
    result = outcomes(mixed_rows(report_s=0.03), fleet())["split_queues"]
    assert result.wait is None
    assert "do not divide" in result.reason


def test_a_burst_drains_at_the_pace_of_the_slots():
    rows = [("job", 0, 10, None)] * 60
    result = outcomes(rows, fleet(1), Scenario(name="wide", workers=3, concurrency=2))
    for name, slots in [("current", 1), ("double_concurrency", 2), ("wide", 6)]:
        expected = np.percentile([n // slots * 10 for n in range(60)], (50, 95))
        assert [result[name].wait.p50, result[name].wait.p95] == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize(("recorded_s", "close"), [(0.1, True), (5.0, False)])
def test_current_is_compared_with_the_recorded_waits(recorded_s, close):
    rows = [("job", n, 0.1, recorded_s if n % 2 else None) for n in range(100)]
    match = predict("q", Recording.from_rows(rows), fleet()).match
    assert (match.close, match.recorded) == (close, Wait(recorded_s, recorded_s, recorded_s))
    assert match.modelled.p95 < 0.01


def test_unknown_waits_leave_the_match_unknown():
    match = predict("q", Recording.from_rows(mixed_rows()), fleet()).match
    assert (match.close, match.recorded, match.modelled) == (None, None, None)


@pytest.mark.parametrize(
    ("rows", "workers", "cause"),
    [
        ([], fleet(), "not enough data"),
        (mixed_rows()[:49], fleet(), "not enough data"),
        ([*mixed_rows()[:49], ("lost", 1, None, 0), ("unsent", None, 1, 0)], fleet(), "not enough data"),
        (mixed_rows(), fleet(0), "No known worker"),
        (mixed_rows(), Fleet(Traits(), fleet().workers, "sqs"), "not sqs"),
    ],
)
def test_what_cannot_be_predicted_gets_a_reason_and_no_number(rows, workers, cause):
    result = predict("q", Recording.from_rows(rows), workers)
    assert cause in result.reason
    assert (result.scenarios, result.match) == ((), None)


def test_fifty_runs_are_enough_and_unusable_rows_leave_no_trace():
    result = outcomes([("lost", 1, None, 0), *mixed_rows()[:50]], fleet())
    assert [(task.name, task.runs) for task in result["current"].tasks] == [("hook", 50)]


def test_only_the_busiest_task_names_are_listed():
    rows = [(f"t{n}", n, 0.1, 0) for n in range(300)] + [("t299", 0, 0.1, 0)]
    tasks = outcomes(rows, fleet())["current"].tasks
    assert (len(tasks), tasks[0].name) == (MAX_LISTED_TASKS, "t299")


def test_the_result_survives_row_order_pickle_and_json():
    result = predict("q", Recording.from_rows(mixed_rows()), fleet())
    arguments = pickle.loads(pickle.dumps((Recording.from_rows(mixed_rows()[::-1]), fleet())))
    assert pickle.loads(pickle.dumps(predict("q", *arguments))) == result
    assert set(orjson.loads(orjson.dumps(result))["scenarios"][0]["wait"]) == {"p50", "p95", "max"}


@pytest.mark.parametrize(
    "fields",
    [{"workers": 0}, {"workers": 10**6}, {"concurrency": 0}, {"multiplier": -1}, {"name": " "}, {"x": 1}],
)
def test_custom_scenarios_are_bounded(fields):
    with pytest.raises(pydantic.ValidationError):
        Scenario(**{"name": "mine"} | fields)


def test_limits_are_refused_with_their_cause():
    with pytest.raises(InvalidInput, match="already a scenario named 'current'"):
        outcomes(mixed_rows(), fleet(), Scenario(name="current"))
    with pytest.raises(InvalidInput, match="at most 10"):
        outcomes(mixed_rows(), fleet(), *(Scenario(name=str(n)) for n in range(11)))
    with pytest.raises(InvalidInput, match="shorter period"):
        Recording.from_rows([("job", 0, 1, 0)] * (MAX_RUNS + 1))


def test_an_outcome_that_hangs_on_whose_turn_it_is_shows_as_a_range():
    workers = Fleet(
        RABBITMQ, (ModelledWorker("small", 1, multiplier=0), ModelledWorker("large", 8, multiplier=0))
    )
    summaries = set()
    for recorded_s in (0, 95):
        rows = [("report", 0, 100, recorded_s)] + [("hook", 1 + n / 10, 0.01, recorded_s) for n in range(99)]
        result = predict("q", Recording.from_rows(rows), workers)
        assert result.scenarios[0].p95_range == pytest.approx((0, 98), abs=1)
        summaries.add("only some replays" in result.match.summary)
    assert summaries == {True, False}


def test_a_few_starved_runs_show_where_p95_hides_them():
    """One report blocks a worker for a minute, and a handful of hooks wait behind it."""
    rows = [("hook", n * 0.3, 0.02, None) for n in range(200)] + [("report", 0.1, 60, None)]
    outcome = predict("q", Recording.from_rows(rows), fleet(2))
    result = {each.name: each for each in outcome.scenarios}
    assert result["current"].wait.p95 < 0.1 and result["current"].wait.max > 55
    assert (result["current"].starved, result["multiplier_1"].starved) == (4, 1)
    assert result["disable_prefetch"].starved == 0
    assert 10 < result["give_back"].wait.max < 11
    assert sum_up(outcome, Question()).startswith(
        "Starved runs fall from 4 to 0, and the worst wait goes from 1 min to about 2 ms"
    )


def test_more_concurrency_is_no_advice_against_hoarding():
    starving = predict("q", Recording.from_rows(mixed_rows(report_s=9)), fleet())
    assert starving.scenarios[0].starved and not starving.scenarios[5].starved
    assert "double_concurrency" not in sum_up(starving, Question())
    overloaded = predict("q", Recording.from_rows([("job", 0, 1, None)] * 60), fleet())
    assert sum_up(overloaded, Question()).endswith("with: double_concurrency.")
    assert sum_up(overloaded, Question(), is_hoarded=True).startswith("More concurrency widens the window")


def test_a_model_that_misses_the_worst_wait_is_no_close_fit():
    finished = [("hook", n * 0.3, 0.02, 0.002) for n in range(192)]
    waiting = [("hook", n * 0.3 + 0.2, 0.02, 58 - n * 0.3) for n in range(4)]
    assert predict("q", Recording.from_rows(finished, waiting), fleet(2)).match.close is False
    blocked = Recording.from_rows([*finished, ("report", 0.1, 58, 0.002)], waiting)
    assert predict("q", blocked, fleet(2)).match.close is True


def test_more_load_makes_bursts_larger_and_needs_more_workers():
    rows = [("job", 100 * (n // 100), 1, None) for n in range(300)]
    for load, needed in ((1, 10), (5, 46)):
        question = Question(load=load, target_wait_s=10)
        outcome = predict("q", Recording.from_rows(rows), fleet(2), question)
        assert outcome.workers_needed == pytest.approx(needed, rel=0.15)
        assert outcome.scenarios[-1].wait.p95 <= 10 < outcome.scenarios[0].wait.p95
        assert sum_up(outcome, question).startswith(
            f"It takes {outcome.workers_needed} workers like the present 2"
        )
    hopeless = Question(target_wait_s=0.0001)
    assert "Not even 1,000" in sum_up(
        predict("q", Recording.from_rows(rows[:60]), fleet(), hopeless), hopeless
    )
