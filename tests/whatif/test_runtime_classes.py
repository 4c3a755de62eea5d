import random

import pytest

from queuescope.shared.runs.runtime_classes import divide_by_runtime


@pytest.mark.parametrize(
    ("runtimes", "long"),
    [
        ({"hook": 0.05, "report": 30}, ("report",)),
        ({"hook": 0.1, "report": 1}, ("report",)),
        ({"noop": 0, "ping": 0.0001, "mail": 0.3, "pdf": 20, "export": 300}, ("pdf", "export")),
        ({"a": 0.1, "b": 0.5, "c": 2.5, "d": 12, "e": 60, "f": 300}, ("d", "e", "f")),
        ({"encode": 60, "train": 3600}, ("train",)),
    ],
)
def test_mixed_runtimes_are_divided(runtimes, long):
    assert divide_by_runtime(runtimes).long == long


@pytest.mark.parametrize(
    "runtimes", [{}, {"only": 60}, {"a": 0.001, "b": 0.5}, {"a": 20, "b": 60}, {"a": 5, "b": 5}]
)
def test_like_or_quick_runtimes_are_not(runtimes):
    assert divide_by_runtime(runtimes) is None


@pytest.mark.parametrize("seed", range(20))
def test_every_name_gets_one_class_whatever_the_order(seed):
    chance = random.Random(seed)
    runtimes = {"quick": 0.01, "slow": 900} | {f"t{n}": 10 ** chance.randint(-3, 3) for n in range(seed)}
    classes = divide_by_runtime(runtimes)
    assert sorted(classes.short + classes.long) == sorted(runtimes)
    assert max(map(runtimes.get, classes.short)) < min(map(runtimes.get, classes.long))
    assert divide_by_runtime(dict(reversed(runtimes.items()))) == classes
