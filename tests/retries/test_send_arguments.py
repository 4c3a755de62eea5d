"""Which arguments a registered task may be sent with."""

import pytest

from queuescope.api.features.workers.sending import SendTask
from queuescope.shared.base.errors import InvalidField


def mark(kind, value):
    return {"__type__": kind, "__value__": value}


@pytest.mark.parametrize("value", [1e20, -1e300, 2**63 - 1, mark("decimal", "1.50"), {"__type__": "mine"}])
def test_what_arrives_exactly_is_sent_as_it_was_given(value):
    assert SendTask.parse({"args": [value]}).args == [value]


@pytest.mark.parametrize("text", ["[1e999]", "[NaN]", f"[{2**64}]"])
def test_a_number_that_would_not_arrive_exactly_is_refused(text):
    with pytest.raises(InvalidField):
        SendTask.parse({"args": text})


@pytest.mark.parametrize(
    "value",
    [mark("mine", 1), mark("decimal", "x"), mark("date", 1), mark("uuid", {}), mark("bytes", 1), mark([], 1)],
)
def test_what_a_worker_would_discard_is_refused(value):
    for fields in ({"args": [[value]]}, {"kwargs": {"key": value}}):
        with pytest.raises(InvalidField, match="would discard"):
            SendTask.parse(fields)
