"""What counts as a change, and what is only noise."""

import numpy as np
import pytest

from queuescope.api.features.insights.changes import Side, find_changes, least_score
from queuescope.api.features.insights.series import Figures
from queuescope.shared.runs.figures import COUNTS
from queuescope.shared.runs.percentiles import bucket_counts, buckets_of, pack


def side(runtimes, waits=(), failed=0, retried=0, seconds=3600):
    runtime, wait = (
        pack(buckets_of(np.array(each, float)), np.ones(len(each))) for each in (runtimes, waits)
    )
    counts = dict.fromkeys(COUNTS, 0) | {
        "succeeded": len(runtimes) - failed,
        "failed": failed,
        "retried": retried,
    }
    figures = Figures.of([counts | {"runtime": runtime, "wait": wait}])
    return Side(figures, bucket_counts(runtime), bucket_counts(wait), seconds)


def summaries(before, after):
    return [change.summary for change in find_changes(before, after, least_score(40))]


def test_unchanged_tasks_of_any_size_show_no_change():
    chance = np.random.default_rng(1)

    def drawn(mean):
        runs = chance.poisson(mean)
        runtimes, waits = chance.lognormal(0, 1.5, (2, runs))
        return side(runtimes, waits, chance.binomial(runs, 0.1), chance.binomial(runs, 0.2))

    assert [found for mean in (1, 3, 8, 30, 500) * 40 if (found := summaries(drawn(mean), drawn(mean)))] == []


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (side([2] * 30), side([14] * 30), ["Runs 7 times slower: p50 from 2.0 s to 14 s"]),
        (side([14] * 30), side([2] * 30), ["Runs 7 times faster: p50 from 14 s to 2.0 s"]),
        (side([1] * 3), side([50] * 2, failed=2), []),
        (side([1] * 5000), side([1.1] * 5000), []),
        (side([0.001] * 500), side([0.004] * 500), []),
        (side([2] * 500), side([2] * 450 + [14] * 50), ["Runs 7 times slower: p95 from 2.0 s to 14 s"]),
        (side([1] * 100), side([1] * 100, failed=40), ["Fails more: from 0.0% to 40.0% of runs"]),
        (side([1] * 100), side([1] * 100, failed=2), []),
        (side([1] * 100), side([1] * 100, retried=100), ["Retries more: from 0.0% to 50.0% of attempts"]),
        (side([1] * 100), side([]), ["None ended after, against 100 before"]),
        (side([1] * 100), side([], seconds=None), []),
        (side([1] * 600), side([1] * 100, seconds=600), []),
    ],
)
def test_changes(before, after, expected):
    assert summaries(before, after) == expected


def test_a_slower_task_outweighs_those_that_wait_behind_it():
    (cause,) = find_changes(side([1] * 99), side([2.1] * 99), 4)
    (victim,) = find_changes(side([1] * 99, [0.002] * 99), side([1] * 99, [900] * 99), 4)
    assert (victim.measure, cause.weight > victim.weight) == ("wait_p50", True)
