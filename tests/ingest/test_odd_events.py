"""Whatever arrives, its neighbours are stored."""

import json
import time
import zlib

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from queuescope.ingest.batch import Batch
from queuescope.ingest.folding import BatchBuilder
from queuescope.ingest.merge import merge
from queuescope.shared.base.masking import CUT_MARK
from queuescope.shared.protocol.messages import decode_body, parse_task_header
from tests.support.events import event, publish, received, sent, store, whole_run
from tests.support.waiting import wait_until


async def test_malformed_events_are_counted_and_skipped(broker_url, stack):
    api = await stack(broker_url, services=("ingest", "api"))
    now = time.time()
    malformed = [7, {"type": "task-started"}, event("started", "x", "noon"), event("started", None, now)]
    custom = {"type": "my-own-event"}
    publish(broker_url, [b"\xff{", [sent("before", now), *malformed, custom, sent("after", now)]])

    async def counted():
        return (await api.get("/api/ingest"))["malformed_events"] == 5

    await wait_until(counted)
    assert {run["task_id"] for run in (await api.get("/api/tasks"))["items"]} == {"before", "after"}


async def test_what_a_real_worker_can_emit_is_stored(broker_url, stack):
    api = await stack(broker_url, services=("ingest", "api"))
    now, long_id = time.time(), "x" * 5_000
    messages = [
        [
            sent("odd", now, args="('\ud800', '\0')"),
            event("succeeded", "odd", now, result="é", runtime=float("nan")),
        ],
        sent("huge", now, retries=10**30, eta="9999-12-31T23:59:59+00:00", args=["not", "text"]),
        event("failed", "loud", now, exception="E(" + "x" * 1_000_000, traceback="y" * 1_000_000),
        sent(long_id, now),
        sent(12345, now),
    ]
    publish(broker_url, messages)

    async def stored():
        return (await api.get("/api/tasks"))["total"] == len(messages)

    await wait_until(stored)
    odd, loud = await api.get("/api/tasks/odd"), await api.get("/api/tasks/loud")
    assert (odd["args"], odd["result"], odd["runtime_seconds"]) == ("('\\ud800', '\\x00')", "é", None)
    assert (len(loud["exception"]), len(loud["traceback"])) == (2_000, 20_000)
    assert loud["exception"].endswith(CUT_MARK) and loud["traceback"].endswith(CUT_MARK)
    assert (await api.get(f"/api/tasks/{long_id}"))["status"] == "queued"
    assert (await api.get("/api/tasks/12345"))["status"] == "queued"
    assert (await api.get("/api/ingest"))["malformed_events"] == 0


async def test_secrets_are_masked_before_storage(database):
    call = {"args": "('postgresql://app:hunter2@db/x',)", "kwargs": "{'api_key': 'hunter2', 'page': 7}"}
    await store(database, whole_run("a", time.time(), result="{'token': 'hunter2'}", **call))
    await store(database, whole_run("b", time.time(), error="AuthError(password='hunter2')"))
    stored = await database.fetchval("SELECT string_agg(runs::text, '') FROM runs")
    assert "hunter2" not in stored
    assert "'page': 7" in stored


async def test_store_args_off_keeps_no_arguments_or_results(database):
    await store(
        database, whole_run("a", time.time(), args="('private',)", result="'private'"), store_args=False
    )
    run = await database.fetchrow("SELECT status, args, kwargs, result, runs::text AS whole FROM runs")
    assert tuple(run)[:4] == ("succeeded", None, None, None)
    assert "private" not in run["whole"]


def test_only_json_and_msgpack_bodies_are_decoded():
    assert decode_body(zlib.compress(msgpack.packb([1])), "application/x-msgpack", "application/x-gzip") == [
        1
    ]
    with pytest.raises(ValueError, match="does not decode"):
        decode_body(b"cos\nsystem\n(S'true'\ntR.", "application/x-python-serialize")


any_text = st.text(st.characters(codec=None, exclude_categories=()), max_size=30)
scalars = st.none() | st.booleans() | st.integers() | st.floats() | any_text
anything = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(any_text, inner, max_size=3),
    max_leaves=4,
)
SAMPLES = [
    *whole_run("a", 1.8e9),
    received("a", 1.8e9),
    event("retried", "a", 1.8e9, exception="E", traceback=""),
]
SAMPLES.append({"type": "worker-online", "hostname": "w", "timestamp": 1.8e9, "sw_ver": "5"})


def damaged(sample):
    return st.dictionaries(st.sampled_from(sorted(sample)), anything, max_size=2).map(
        lambda wrong: sample | wrong
    )


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(st.lists(st.one_of(*map(damaged, SAMPLES), anything), max_size=6))
def test_no_event_breaks_the_fold_or_the_merge(events):
    builder = BatchBuilder(store_args=True)
    builder.add([*events, sent("neighbour", 1.8e9)])
    packed = builder.take().pack()
    Batch.unpack(packed)  # the first time gives back the very batch that was packed
    batch = Batch.unpack(packed)
    assert batch.events + batch.malformed == len(events) + 1
    assert "neighbour" in batch.runs
    for task_id, news in batch.runs.items():
        texts = [value for value in merge(task_id, news, None, [], []) if isinstance(value, str)]
        assert b"\0" not in "".join(texts).encode()


HEADERS = {"id": "a", "task": "app.work", "eta": None, "retries": 0}
ENVELOPE = {"body": "", "content-type": "application/json", "headers": HEADERS, "properties": {"priority": 0}}


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    damaged(ENVELOPE) | damaged(HEADERS).map(lambda headers: ENVELOPE | {"headers": headers}) | st.binary()
)
def test_a_message_is_read_or_called_unreadable(message):
    header = parse_task_header(message if isinstance(message, bytes) else json.dumps(message).encode())
    assert header is None or (
        b"\0" not in (header.task_id + header.task_name).encode() and 0 <= header.priority <= 9
    )
