import heapq

import numpy as np
import pytest

from queuescope.api.features.whatif.fleet import Fleet, ModelledWorker
from queuescope.api.features.whatif.replay import replay
from queuescope.shared.brokers.rabbitmq.broker import RabbitBroker
from queuescope.shared.brokers.redis.broker import RedisBroker

REDIS, RABBITMQ = RedisBroker.traits, RabbitBroker.traits
on_both_brokers = pytest.mark.parametrize("broker", [REDIS, RABBITMQ], ids=["pulled", "pushed"])
seeds = pytest.mark.parametrize("seed", range(10))


def waits(broker, workers, due_s, runtime_s, seed=0):
    return replay(np.array(due_s, float), np.array(runtime_s, float), Fleet(broker, tuple(workers)), seed)


def alike(count, concurrency, **settings):
    return [ModelledWorker(f"w{n}", concurrency, version="5.7.0", **settings) for n in range(count)]


def random_runs(seed, slots):
    """Slow enough that a task's milliseconds of overhead do not add up to anything."""
    random = np.random.default_rng(seed)
    runtime_s = random.lognormal(7, 1.5, 300)
    return np.cumsum(random.exponential(runtime_s.mean() / slots, 300)), runtime_s


def waits_in_one_line(due_s, runtime_s, slots):
    free_at, result = [0.0] * slots, []
    for due, runtime in zip(due_s, runtime_s, strict=True):
        start = max(due, free_at[0])
        heapq.heapreplace(free_at, start + runtime)
        result.append(start - due)
    return result


@on_both_brokers
@pytest.mark.parametrize(
    ("settings", "held"),
    [
        ({}, 4),
        ({"multiplier": 1}, 1),
        ({"acks_late": True}, 3),
        ({"multiplier": 1, "acks_late": True}, 0),
        ({"multiplier": 0}, 20),
    ],
)
def test_a_busy_worker_fills_its_window_while_another_idles(broker, settings, held):
    due_s = [0, *(1 + n / 100 for n in range(40))]
    result = waits(broker, alike(2, 1, **settings), due_s, [100] + [0.001] * 40)
    assert (result > 50).sum() == held


@on_both_brokers
def test_running_tasks_are_outside_the_window_with_early_acks(broker):
    due_s = [n / 100 for n in range(108)]
    result = waits(broker, alike(2, 4), due_s, [100, 0.001] * 4 + [0.001] * 100)
    assert (result > 50).sum() == 16


@pytest.mark.parametrize(
    ("broker", "version", "held"), [(REDIS, "5.6.0", 0), (REDIS, "5.5.3", 4), (RABBITMQ, "5.7.0", 4)]
)
def test_disable_prefetch_acts_only_where_celery_honours_it(broker, version, held):
    workers = [ModelledWorker(name, 1, disable_prefetch=True, version=version) for name in "ab"]
    result = waits(broker, workers, [n / 100 for n in range(41)], [100] + [0.001] * 40)
    assert (result > 50).sum() == held


def test_rabbitmq_keeps_its_turns_across_a_pause_and_redis_does_not():
    def second_task_is_stuck(broker, pause_s):
        return [waits(broker, alike(2, 1), [0, pause_s], [100, 1], seed)[1] > 50 for seed in range(40)]

    assert not any(second_task_is_stuck(RABBITMQ, 7.5))
    assert not any(second_task_is_stuck(REDIS, 0.002))
    assert 5 < sum(second_task_is_stuck(REDIS, 7.5)) < 35


@on_both_brokers
@seeds
def test_without_a_reserve_the_fleet_is_one_line(broker, seed):
    due_s, runtime_s = random_runs(seed, 6)
    workers = [ModelledWorker(f"w{size}", size, multiplier=1, acks_late=True) for size in (1, 2, 3)]
    expected = waits_in_one_line(due_s, runtime_s, 6)
    assert waits(broker, workers, due_s, runtime_s) == pytest.approx(expected, abs=1)


@on_both_brokers
@seeds
def test_a_lone_worker_is_one_line_whatever_its_settings(broker, seed):
    due_s, runtime_s = random_runs(seed, 3)
    workers = alike(1, 3, multiplier=seed % 5, acks_late=seed % 2 == 1)
    expected = waits_in_one_line(due_s, runtime_s, 3)
    assert waits(broker, workers, due_s, runtime_s) == pytest.approx(expected, abs=1)


@on_both_brokers
@seeds
def test_no_task_starts_early_and_no_slot_runs_two(broker, seed):
    random = np.random.default_rng(seed)
    workers = [
        ModelledWorker(
            f"w{n}", *random.integers((1, 0), 5).tolist(), *(random.random(2) < 0.5).tolist(), "5.7.0"
        )
        for n in range(random.integers(1, 8))
    ]
    slots = sum(worker.concurrency for worker in workers)
    due_s, runtime_s = random_runs(seed, slots)
    start_s = due_s + waits(broker, workers, due_s, runtime_s, seed)
    assert (start_s > due_s).all()
    running = (start_s <= start_s[:, None]) & (start_s[:, None] < start_s + runtime_s)
    assert running.sum(axis=1).max() <= slots
