"""Messages as Celery itself writes them."""

import json

import pytest
from celery import chord, group

from queuescope.shared.protocol.canvas import read_outline


@pytest.fixture
def outlines(redis_server, signatures):
    def send(make, **config):
        make(signatures(prefix="", **config)).delay()
        client = redis_server.client()
        return [read_outline(json.loads(raw)) for raw in iter(lambda: client.rpop("celery"), None)]

    return send


def shape(outline):
    return [(step.task_name, step.kind, step.tasks) for step in outline.steps]


@pytest.mark.parametrize("config", [{}, {"task_compression": "gzip"}], ids=str)
def test_a_first_step_shows_the_rest_in_order_and_no_arguments(outlines, config):
    (first,) = outlines(
        lambda s: (
            s("a")
            | s("b", "hunter2", queue="slow")
            | group([s("c")] + [s("d") for _ in range(30)])
            | s("e")
            | s("f")
        ),
        **config,
    )
    assert shape(first) == [
        ("b", "task", 1), ("c", "group", 1), ("d", "group", 30), ("e", "callback", 1), ("f", "task", 1),
    ]  # fmt: skip
    assert (first.root_id, first.group_id, first.steps[0].queue) == (first.task_id, None, "slow")
    assert "hunter2" not in repr(first)


def test_the_chains_of_a_chord_show_their_group_from_the_first_step(outlines):
    one, other = outlines(lambda s: chord([s("a") | s("b"), s("c")], s("d")))
    assert shape(one) == [("b", "task", 1), ("d", "callback", 1)]
    assert shape(other) == [("d", "callback", 1)]
    assert one.root_id != other.root_id
    assert one.group_id and (one.group_id, one.chord_id) == (other.group_id, other.chord_id)
    assert one.chord_id == one.steps[-1].task_id


def test_links_and_other_formats(outlines):
    assert shape(outlines(lambda s: s("a") | s("b"), task_serializer="msgpack")[0]) == [("b", "task", 1)]
    assert shape(outlines(lambda s: s("a", link=s("b")))[0]) == [("b", "task", 1)]
    (old,) = outlines(lambda s: s("a") | s("b") | s("c"), task_protocol=1)
    assert shape(old) == [("b", "task", 1), ("c", "task", 1)]
    (pickled,) = outlines(lambda s: chord([s("a")], s("b")), task_serializer="pickle")
    assert pickled.steps is None and pickled.group_id


@pytest.mark.parametrize("envelope", [None, [], {}, {"headers": {"task": "a"}}])
def test_what_is_no_task_has_no_outline(envelope):
    assert read_outline(envelope) is None
