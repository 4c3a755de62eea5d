"""What a retry may rebuild, what it changes in a message, and the attempt that it adds."""

import base64
import enum
import json
import random
import uuid
from datetime import date
from decimal import Decimal

import pytest

from queuescope.shared.base.masking import displayable
from queuescope.shared.protocol.composing import afresh, new_message
from queuescope.shared.protocol.events import FAILED, RECEIVED, REQUEUED, RETRIED, SENT, STARTED, SUCCEEDED
from queuescope.shared.protocol.messages import decode_envelope_body
from queuescope.shared.protocol.shown_arguments import celery_text, read_shown
from queuescope.shared.runs.attempts import attempts_of
from queuescope.shared.runs.progress import follow
from queuescope.shared.runs.steps import GIVEN_BACK


class Colour(enum.Enum):
    RED = 1


def shown(value):
    return read_shown(displayable(celery_text(value)))


@pytest.mark.parametrize("value", [(), (1, -2.5, None, True, "é x"), [[1, 2]], {"order": {"id": 2**70}}])
def test_plain_literals_are_read_back(value):
    assert shown(value) == (list(value) if isinstance(value, tuple) else value)


@pytest.mark.parametrize(
    "value",
    [
        *(
            Decimal("1.5"),
            Decimal(2),
            date(2024, 2, 1),
            uuid.UUID(int=1),
            b"x",
            Colour.RED,
            float("nan"),
            {1},
        ),
        *(
            (1, 2),
            {1: 2},
            "a\nb",
            "a\\nb",
            "it's",
            "x" * 2000,
            list(range(900)),
            [[[[1]]]],
            {"password": "hunter2"},
        ),
        {"__type__": "decimal", "__value__": "1"},
    ],
    ids=lambda value: repr(value)[:20],
)
def test_anything_shortened_masked_or_ambiguous_is_refused(value):
    assert shown((value,)) is None
    assert shown({"key": value}) is None


@pytest.mark.parametrize(
    "text", [None, "", "(<hidden>,)", "('***',)", "( 1, )", "1", "__import__('os')", "(" * 500]
)
def test_a_producers_own_text_is_refused(text):
    assert read_shown(text) is None


def test_whatever_is_read_back_equals_what_was_sent():
    generator = random.Random(14)

    def value(depth):
        text = "".join(generator.choices("ab'\"\\\n\r\0., :[]\ud800", k=generator.choice((0, 1, 2, 3))))
        makers = [lambda: text, generator.random, lambda: generator.randrange(-9, 9), lambda: None]
        if depth:
            makers += [lambda: [value(depth - 1) for _ in range(2)], lambda: {text: value(depth - 1)}]
        return generator.choice(makers)()

    pairs = [(args, shown(tuple(args))) for args in ([value(4), value(1)] for _ in range(3000))]
    assert sum(back is not None for _, back in pairs) > 500
    assert all(back is None or json.dumps(back) == json.dumps(args) for args, back in pairs)


def test_an_old_eta_expiry_and_count_go_in_both_protocols():
    old = {"eta": "2001-01-01T00:00:00", "expires": "2001-01-02T00:00:00", "retries": 3}
    new = {"eta": None, "expires": None, "retries": 0}
    message = new_message("app.work", "id", ([1], {}), ("(1,)", "{}"))
    kept = message | {"headers": message["headers"] | old | {"x-death": [], "tenant": "a"}}
    assert afresh(kept) == message | {"headers": message["headers"] | {"tenant": "a"}}

    body = {"task": "app.work", "id": "id", "args": [2**70]}
    first = message | {"headers": {}, "body": base64.b64encode(json.dumps(body | old).encode()).decode()}
    assert decode_envelope_body(afresh(first), load=json.loads) == body | new


def attempt(at, end, retries=0, worker="w"):
    steps = [(at, RECEIVED, retries, worker, 0.0), (at + 1, STARTED, 0, worker, 0.0)]
    return steps + ([(at + 2, end, 0, worker, 0.0)] if end else [])


@pytest.mark.parametrize("clock", [0, -300])
@pytest.mark.parametrize("has_sent_events", [True, False])
@pytest.mark.parametrize("end", [FAILED, None])
def test_each_request_makes_one_attempt_whatever_the_workers_clock(clock, has_sent_events, end):
    steps = [(99.0, SENT, 0, "", 0.0), (102.0, SENT, 1, "", 0.0)] * has_sent_events
    steps += attempt(100.0, RETRIED) + attempt(110.0, end, retries=1)
    for at, name, outcome in ((1000.0, "ann", end), (2000.0, "bob", SUCCEEDED)):
        steps.append((at, SENT, 0, name, -max(steps)[0]))
        assert follow(attempts_of(sorted(steps))).status == "queued"
        steps += attempt(at + 1 + clock, outcome)
    attempts = attempts_of(sorted(steps))
    assert [(each.requested_by, each.eta) for each in attempts] == [
        ("", None),
        ("", None),
        ("ann", None),
        ("bob", None),
    ]
    assert follow(attempts).status == "succeeded"


def test_a_message_that_never_arrived_is_an_attempt_of_its_own():
    steps = [(1.0, SENT, 0, "", 0.0), (50.0, SENT, 0, "ann", -1.0), (90.0, SENT, 0, "bob", -50.0)]
    attempts = attempts_of(steps + attempt(91.0, SUCCEEDED))
    assert [(each.requested_by, each.worker) for each in attempts] == [("", ""), ("ann", ""), ("bob", "w")]
    assert follow(attempts).wait_seconds == 2


def test_a_task_that_was_given_back_waits_with_no_worker_and_keeps_its_whole_wait():
    steps = [
        (1.0, SENT, 0, "", 0.0),
        (2.0, RECEIVED, 0, "hoarder", 0.0),
        (5.0, REQUEUED, 0, "hoarder", GIVEN_BACK),
    ]
    waiting = follow(attempts_of(steps))
    assert (waiting.status, waiting.worker, waiting.received_at) == ("queued", None, None)
    attempts = attempts_of(steps + attempt(6.0, SUCCEEDED))
    assert (len(attempts), follow(attempts).wait_seconds) == (1, 6)
