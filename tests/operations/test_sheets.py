"""An action does what its preview shows."""

import uuid

import pytest

from queuescope.api.features.operations.cancel_outcomes import fate_of_running
from tests.support.backlog import operate
from tests.support.unacked import waiting_ids
from tests.support.waiting import wait_until

QUEUE = "/api/queues/celery"
BULK, GOOD = f"{QUEUE}/messages/bulk", "tasks.succeed"


async def found(api, q):
    return [each["task_id"] for each in (await api.get(f"{QUEUE}/messages", q=q))["messages"]]


async def test_a_number_selects_one_customer_and_the_preview_marks_it(api, app, client):
    others = [
        app.send_task(GOOD, (14721,)).id,
        app.send_task(GOOD, (7,), task_id="9f1c1472-1472-4c0e-8d57-0a4711b2c3d4").id,
    ]
    wanted = app.send_task(GOOD, ("<b>",), {"customer": 1472}).id
    body = {"action": "delete", "filter": {"q": "1472"}}
    (example,) = (await api.post(BULK, body | {"dry_run": True}))["examples"]
    assert example["task_id"] == wanted
    assert example["match"] == {"field": "kwargs", "before": "{'customer': ", "text": "1472", "after": "}"}
    sheet = (await api.request("POST", "/queue/messages?name=celery&action=delete&q=1472", data={})).body
    assert "<mark>1472</mark>" in sheet
    await operate(api, BULK, **body)
    assert waiting_ids(client) == others


async def test_a_search_reads_what_celery_shortened_and_nothing_that_is_hidden(api, app):
    long_list, deep = list(range(100_000, 100_400)), {"a": {"b": {"c": {"d": {"e": "needle"}}}}}
    after_list = app.send_task(GOOD, (long_list, "needle", uuid.uuid4())).id
    after_tuples = app.send_task(GOOD, ([(n,) for n in long_list], "needle")).id
    nested = app.send_task(GOOD, (), deep).id
    irish = app.send_task(GOOD, ("O'Brien",)).id
    app.send_task(GOOD, ("needle",), argsrepr="(...)")
    app.send_task(GOOD, ([[[["needle"]]]],), argsrepr="(...)")
    app.send_task(GOOD, ("4111 needle", long_list), argsrepr=f"('4111...', {long_list[:200]}...")
    app.send_task(GOOD, (), {"ids": long_list, "password": "needle"})
    app.send_task(GOOD, (), {"a": {"b": {"c": {"d": {"api_key": "needle"}}}}})
    assert await found(api, "needle") == [after_list, after_tuples, nested]
    assert await found(api, "o'brien") == [irish]
    assert (await api.get(f"{QUEUE}/messages", q="needle"))["messages"][2]["match"]["text"] == "needle"


async def test_one_of_several_messages_with_the_same_task_id(api, app, client):
    for argument in ("first", "second"):
        app.send_task(GOOD, (argument,), task_id="twin")
    client.lpush("celery", client.lindex("celery", 0))
    for left in (["('first',)", "('second',)"], ["('first',)"]):
        chosen = {"message_ids": [(await api.get(f"{QUEUE}/messages"))["messages"][1]["message_id"]]}
        assert (await api.post(BULK, {"action": "delete", "dry_run": True} | chosen))["matched"] == 1
        await operate(api, BULK, action="delete", **chosen)
        assert [each["args"] for each in (await api.get(f"{QUEUE}/messages"))["messages"]] == left


async def test_cancelled_messages_are_marked_and_not_cancelled_again(api, backlog):
    task_ids = backlog.fill([GOOD] * 3)
    await operate(api, BULK, action="cancel", task_ids=task_ids[:2])
    assert [each["cancelled"] for each in (await api.get(f"{QUEUE}/messages"))["messages"]] == [
        True,
        True,
        False,
    ]
    census = await api.get(f"{QUEUE}/census")
    assert (census["total"], census["cancelled"], census["tasks"][0]["cancelled"]) == (3, 2, 2)
    everything = {"action": "cancel", "filter": {"task_name": GOOD}}
    preview = await api.post(BULK, everything | {"dry_run": True})
    assert (preview["matched"], preview["already_cancelled"]) == (1, 2)
    assert (await operate(api, BULK, **everything))["affected"] == 1


async def test_a_move_to_a_queue_that_nobody_consumes_warns(api, backlog):
    move = {"action": "move", "target": "other", "task_ids": backlog.fill([GOOD])}
    choice = (await api.request("POST", "/queue/messages?name=celery&action=move&q=tasks", data={})).body
    assert choice.index('<option value="">') < choice.index("other (no known worker)")
    for dry_run in (True, False):
        (warning,) = (await api.post(BULK, move | {"dry_run": dry_run}))["warnings"]
        assert "No worker is known to consume 'other'" in warning


async def test_the_same_search_is_read_afresh(api, backlog):
    for count in ("1 matching message", "2 matching messages"):
        backlog.fill([GOOD])
        page = (await api.request("GET", "/queue?name=celery&q=succeed")).body
        assert count in page or "Reading the queue" in page


async def test_a_very_long_name_is_refused(api):
    name = "".join(uuid.uuid4().hex for _ in range(200))
    for path, body in (("purge", {}), ("messages/bulk", {"action": "delete", "task_ids": ["a"]})):
        status, refusal = await api.request("POST", f"/api/queues/{name}/{path}", json=body)
        assert status == 400 and "6,400 bytes" in refusal["detail"]


@pytest.mark.parametrize(
    ("pool", "left_alone", "told_to_terminate"),
    [
        ("prefork", "will_finish", "terminated"),
        ("thread", "cannot_be_terminated", "cannot_be_terminated"),
        ("solo", "cannot_be_terminated", "cannot_be_terminated"),
        ("gevent", "will_finish", "may_finish"),
        (None, "will_finish", "may_finish"),
    ],
)
def test_what_becomes_of_a_running_task(pool, left_alone, told_to_terminate):
    assert fate_of_running(pool, terminate=False)[0] == left_alone
    assert fate_of_running(pool, terminate=True)[0] == told_to_terminate


async def test_terminating_on_a_threads_pool_says_that_the_task_will_finish(
    stack, redis_url, app, start_worker, tmp_path
):
    api, gate = await stack(redis_url), tmp_path / "gate"
    worker = await start_worker(redis_url, pool="threads")
    running, waiting = app.send_task("tasks.block", (str(gate),)).id, app.send_task(GOOD, queue="other").id
    body = {"task_ids": [running, waiting], "terminate": True}

    async def outcomes(**options):
        answer = await api.post("/api/tasks/cancel-bulk", body | options)
        return {each["outcome"]: each["task_ids"] for each in answer["outcomes"]}

    async def is_foreseen():
        return await outcomes(dry_run=True) == {"cannot_be_terminated": [running], "will_not_run": [waiting]}

    await wait_until(is_foreseen)
    assert await outcomes() == {"cannot_be_terminated": [running], "will_not_run": [waiting]}
    await wait_until(lambda: "flagged as revoked" in worker.log)
    gate.touch()
    await wait_until(lambda: f"[{running}] succeeded" in worker.log)
    assert "Traceback" not in worker.log
