"""Looking inside a Redis queue."""

import json
import pickle
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bench.measuring import peak_megabytes
from queuescope.shared.base.settings import Settings
from queuescope.shared.brokers import open_broker
from queuescope.shared.brokers.redis.lists import ListCursor
from queuescope.shared.protocol.arguments import shown_arguments
from queuescope.shared.protocol.entries import Selector, identify, load_envelope
from queuescope.shared.protocol.messages import parse_task_header
from queuescope.shared.protocol.rewriting import expired, past_expiry, rerouted
from queuescope.shared.protocol.search import Search
from tests.support.backlog import operate, undo
from tests.support.queues import wait_for_queue
from tests.support.unacked import waiting_ids

QUEUE = "/api/queues/celery"
MESSAGES, BULK = f"{QUEUE}/messages", f"{QUEUE}/messages/bulk"
GOOD, RUNAWAY = "tasks.succeed", "tasks.succeed_late"


class TouchesWhenLoaded:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def ids(page):
    return [message["task_id"] for message in page["messages"]]


async def test_paging_search_and_census_cover_the_whole_queue(api, client, backlog, app):
    task_ids = backlog.fill([GOOD, RUNAWAY, RUNAWAY] * 2_000)
    task_ids.append(app.send_task("tasks.add", ("Müller", 2), priority=3).id)
    before = {key: client.dump(key) for key in client.keys("*")}

    page = await api.get(MESSAGES)
    assert (ids(page), page["total"], page["approximate"]) == (task_ids[:50], 6_001, False)
    first = page["messages"][0]
    assert (first["args"], first["kwargs"], first["age_seconds"]) == (
        "(4711,)",
        "{'region': 'eu-west'}",
        None,
    )
    page = await api.get(MESSAGES, offset=5_990, limit=1_000)
    assert ids(page) == task_ids[5_990:] and page["messages"][-1]["position"] == 6_000

    page = await api.get(MESSAGES, task_name=f" {GOOD} ", offset=1_500, limit=400)
    assert (ids(page), page["total"]) == (task_ids[:-1:3][1_500:1_900], 2_000)
    for text, total in (
        ("MÜLLER", 1),
        ("EU-West", 6_000),
        ("_late", 4_000),
        (task_ids[5_000], 1),
        ("argsrepr", 0),
    ):
        assert (await api.get(MESSAGES, q=text))["total"] == total, text

    census = await api.get(f"{QUEUE}/census")
    counts = [(each["task_name"], each["count"]) for each in census["tasks"]]
    assert counts == [(RUNAWAY, 4_000), (GOOD, 2_000), ("tasks.add", 1)]
    assert census["tasks"][2]["bytes"] == len(client.lindex("celery\x06\x163", 0))
    assert {key: client.dump(key) for key in client.keys("*")} == before


async def test_a_scan_keeps_its_place_while_workers_pop(redis_url, client, backlog):
    task_ids = backlog.fill([GOOD] * 24_000)
    seen = []
    async with open_broker(Settings(broker_url=redis_url)) as broker:
        cursor = ListCursor(broker.link, "celery")
        while entries := await cursor.peek():
            cursor.advance(entries)
            seen += (identify(raw)[0] for raw in entries)
            client.rpop("celery", 1 + len(seen) % 170)
    assert seen == task_ids and not cursor.is_adrift


async def test_every_format_is_listed_and_no_pickle_is_loaded(api, client, producer, redis_url, tmp_path):
    trap = TouchesWhenLoaded(tmp_path / "loaded")
    new, old = (producer(redis_url, task_protocol=n, task_send_sent_event=False) for n in (2, 1))
    old.send_task("old.json", (1,), {"a": 2})
    old.send_task("old.zipped", (3,), compression="gzip")
    new.send_task("new.msgpack", (4,), serializer="msgpack", countdown=60)
    new.send_task("new.pickle", (trap,), serializer="pickle", argsrepr="(trap,)")
    old.send_task("old.pickle", (trap,), serializer="pickle")
    client.lpush("celery", pickle.dumps(trap), b"", b"[1]", b'{"headers": {"task": 1}}')
    before = client.lrange("celery", 0, -1)

    messages = (await api.get(MESSAGES))["messages"]
    assert [(each["task_name"], each["args"], each["unreadable"]) for each in messages] == [
        ("old.json", "[1]", False),
        ("old.zipped", "[3]", False),
        ("new.msgpack", "(4,)", False),
        ("new.pickle", "(trap,)", False),
        *[(None, None, True)] * 5,
    ]
    assert messages[2]["eta"] and (await api.get(f"{QUEUE}/census"))["tasks"][0]["count"] == 5
    assert "pickle" in (await api.post(f"{QUEUE}/purge", {"dry_run": True}))["warnings"][0]
    await undo(api, await operate(api, f"{QUEUE}/purge"))
    assert client.lrange("celery", 0, -1) == before
    everything = [each["task_id"] for each in messages]
    cancel = await operate(api, BULK, action="cancel", task_ids=everything)
    assert (cancel["matched"], cancel["affected"]) == (9, 4)
    assert (await operate(api, f"{MESSAGES}/{everything[5]}", "DELETE"))["run_marked_revoked"] is False
    assert (await operate(api, BULK, action="move", task_ids=everything, target="other"))["affected"] == 8
    assert not trap.path.exists()


async def test_secrets_are_in_no_answer_search_audit_row_or_log(
    start_service, stack, redis_url, app, database
):
    await stack(redis_url, services=["ingest"])
    api = await start_service("api", broker_url=redis_url, log_level="debug")
    secrets = ("hidden-by-repr", "under-a-key", "in-a-url")
    task_id = app.send_task(
        GOOD,
        (secrets[0],),
        {"password": secrets[1], "dsn": f"pg://me:{secrets[2]}@db/x"},
        argsrepr="('***',)",
    ).id
    app.send_task(GOOD, (secrets[0], "naïve"), {"api_key": secrets[1], "é": 1}, argsrepr="()")
    await wait_for_queue(api, "celery", recorded_queued=2)

    answers = [await api.get(MESSAGES), await api.get(f"/api/tasks/{task_id}")]
    assert "pg://me:" in answers[0]["messages"][0]["kwargs"] and answers[0]["messages"][0]["age_seconds"] >= 0
    for secret in secrets:
        answers += [await api.get(MESSAGES, q=secret), await api.get("/api/tasks", q=secret)]
        assert answers[-1]["total"] == answers[-2]["total"] == 0
        for dry_run in (True, False):
            answers.append(await operate(api, BULK, action="delete", filter={"q": secret}, dry_run=dry_run))
            assert answers[-1]["matched"] == 0
    removal = await operate(api, BULK, action="delete", filter={"q": "pg://me"})
    answers += [removal, await undo(api, removal), await api.post(f"/api/tasks/{task_id}/cancel")]
    answers += [await api.get(path) for path in ("/api/operations", "/api/audit", "/api/tasks")]
    stored = [await database.fetch(f"SELECT t::text FROM {table} AS t") for table in ("operations", "runs")]
    text = json.dumps(answers) + api.log + "".join(row[0] for rows in stored for row in rows)
    assert removal["affected"] == 1 and not [secret for secret in secrets if secret in text]


async def test_hidden_arguments_are_neither_shown_nor_searched(stack, redis_url, app):
    api = await stack(redis_url, services=["api", "ingest"], queue_browser_show_args=False)
    app.send_task(GOOD, ("customer-17",))
    await wait_for_queue(api, "celery", recorded_queued=1)
    page = await api.get(MESSAGES)
    assert page["messages"][0]["run"] and not page["args_visible"] and "customer" not in json.dumps(page)
    assert (await api.get(MESSAGES, q="customer"))["total"] == 0
    assert (await operate(api, BULK, action="delete", filter={"q": "customer"}))["matched"] == 0


@pytest.mark.chaos
async def test_fifty_messages_of_five_megabytes(start_service, redis_url, producer, client):
    app = producer(redis_url, task_send_sent_event=False)
    app.send_task(GOOD, ("x" * 3_750_000,), task_id="task-0", argsrepr="y" * 5_000)
    first = client.lindex("celery", 0)
    for number in range(1, 49):
        client.lpush("celery", first.replace(b'"task-0"', b'"task-%d"' % number))
    app.send_task(RUNAWAY, (b"x" * 3_750_000,), task_id="task-49", serializer="pickle")
    api = await start_service("api", broker_url=redis_url)

    page = await api.get(MESSAGES)
    assert len(page["messages"]) == 50 and len(json.dumps(page)) < 150_000
    assert all(each["size_bytes"] > 5_000_000 for each in page["messages"])
    assert len(page["messages"][0]["args"]) == 2_000 and page["messages"][0]["args"].endswith("[cut]")
    assert (await api.get(f"{QUEUE}/census"))["total"] == 50
    await undo(api, await operate(api, BULK, action="delete", filter={"task_name": GOOD}))
    assert waiting_ids(client) == [f"task-{number}" for number in range(50)]
    assert peak_megabytes(api) < 200


def test_the_quick_readers_agree_with_parsing(app, client):
    lookalikes = [
        '"headers": {"lang": "py"',
        '"argsrepr": "x", ',
        '"delivery_info": {',
        "token='ab'",
        "\\",
        "ab",
    ]
    text = st.lists(st.sampled_from(lookalikes) | st.text(max_size=4), min_size=1, max_size=3).map("".join)
    app.conf.task_send_sent_event = False

    @settings(max_examples=150, derandomize=True, deadline=None, database=None)
    @given(
        name=text,
        task_id=text,
        argument=text,
        q=st.sampled_from(["ab", "AB", "x", "lang"]) | text,
        queue=text,
    )
    def check(name, task_id, argument, q, queue):
        app.send_task(name or "t", (argument,), task_id=task_id or "i", headers={"note": {"text": argument}})
        raw = client.rpop("celery")
        envelope, header = load_envelope(raw), parse_task_header(raw)
        assert identify(raw) == (header.task_id, header.task_name)
        shown = (header.task_id, header.task_name, *shown_arguments(envelope))
        is_match = Search(q).matches_id(shown[0]) or any(map(Search(q).matches, shown[1:]))
        # An entry that follows a match is judged by a shorter way.
        assert len(Selector(q=q, show_args=True).select([raw, raw])) == 2 * is_match
        envelope["headers"]["expires"] = expiry = past_expiry(task_id.encode(errors="replace").hex())
        envelope["properties"]["delivery_info"] = {"exchange": "", "routing_key": queue}
        assert json.loads(rerouted(expired(raw, expiry), queue)) == envelope

    check()
