"""Nothing is concluded from a result that a Lua script does not list."""

import pytest

from queuescope.shared.brokers.redis.link import RedisLink
from tests.support.backlog import operate, undo
from tests.support.unacked import waiting_ids

QUEUE = "/api/queues/celery"


@pytest.mark.parametrize("result", [b"READONLY You can't write against a replica.", 0])
async def test_an_unknown_result_fails_an_undo_and_keeps_the_trash(api, client, backlog, monkeypatch, result):
    task_ids = backlog.fill(["tasks.succeed"] * 3)
    purge = await operate(api, f"{QUEUE}/purge")
    run_script = RedisLink.run

    async def answer_oddly(link, script, keys, args=()):
        return result if "unpack(ARGV, 5)" in script else await run_script(link, script, keys, args)

    with monkeypatch.context() as patch:
        patch.setattr(RedisLink, "run", answer_oddly)
        patch.setattr("queuescope.api.features.operations.runner._RETRY_SECONDS", 0)
        status, refusal = await api.request("POST", f"/api/operations/{purge['operation_id']}/undo")
    assert status == 409 and "UnknownScriptResult" in refusal["detail"]

    await undo(api, purge)
    assert waiting_ids(client) == task_ids


async def test_a_key_of_another_type_is_named_as_the_cause(api, client, backlog):
    backlog.fill(["tasks.succeed"])
    purge = await operate(api, f"{QUEUE}/purge")
    client.set("celery", "no list")
    status, refusal = await api.request("POST", f"/api/operations/{purge['operation_id']}/undo")
    assert status == 409 and "of another type" in refusal["detail"]
