"""What real canvases look like from outside."""

import re

import pytest
from celery import chord, group
from playwright.async_api import expect

from tests.dashboard.conftest import signed_in, unshared, visit  # noqa: F401
from tests.support.commands import run
from tests.support.waiting import wait_until


async def reaches(api, wanted, words, runs):
    async def read():
        found = await api.get(f"/api/workflows/{wanted}")
        assert words in found["summary"] and len(found["runs"]) == runs, found
        return found

    return await wait_until(read, timeout=60)


async def lists(api, root_ids):
    """That a queue has no worker is unknown for a moment whenever a worker misses a poll."""

    async def read():
        assert [each["root_id"] for each in (await api.get("/api/workflows"))["workflows"]] == root_ids
        return True

    await wait_until(read, timeout=60)


def unsent(workflow):
    return [(step["task_name"], step["kind"]) for step in workflow["unsent_steps"]]


@pytest.mark.usefixtures("unshared")
async def test_from_events_and_messages(redis_url, stack, signed_in, start_worker, signatures):  # noqa: F811
    api = await stack(redis_url)
    await start_worker(redis_url, config={"result_backend": redis_url})
    s = signatures()

    nested = s("retry") | s("replace") | group(s("succeed"), s("succeed")) | s("add", 1, 2)
    done = await reaches(api, nested.delay().id, "All 5 runs succeeded", 5)
    named = {run["task_name"]: run for run in done["runs"]}
    first, second = named["tasks.retry"], named["tasks.replace"]
    assert (done["status"], done["root_id"]) == ("succeeded", first["task_id"])
    assert (first["parent_id"], first["retries"], second["parent_id"]) == (None, 1, first["task_id"])

    failing = (s("succeed") | s("fail", "<b>boom</b>") | s("add", 1, 2)).delay().parent.parent.id
    failed = await reaches(api, failing, "It failed on tasks.fail: ValueError('<b>boom</b>').", 2)
    assert failed["status"] == "failed"

    members = group(s("succeed"), s("sleep", 0, queue="nobody"))
    callback = (s("succeed") | members | s("add", 1, 2)).delay().id
    words = "The chord waits for its member tasks.sleep on the queue nobody, which has no worker."
    stuck = await reaches(api, callback, words, 3)
    assert (stuck["status"], stuck["is_stuck"], unsent(stuck)) == (
        "waiting",
        True,
        [("tasks.add", "callback")],
    )
    assert (await reaches(api, stuck["groups"][0]["group_id"], words, 3))["root_id"] == stuck["root_id"]

    # Nothing but the moment of their sending ties these two together.
    chord(
        [s("succeed", task_id="early"), s("sleep", 0, queue="nobody", task_id="late")], s("add", 1, 2)
    ).delay()
    await reaches(api, "late", words, 1)
    assert (await reaches(api, "early", "may be a member of the chord", 1))["status"] == "unknown"

    # Its producer reports no sending, so only the message shows it.
    silent = signatures(task_send_sent_event=False)
    (silent("succeed", queue="nobody", task_id="unseen") | silent("add", 1, 2)).delay()
    assert unsent(await reaches(api, "unseen", "has no worker", 1)) == [("tasks.add", "task")]

    await lists(api, ["unseen", "late", stuck["root_id"], failing])
    access = ("--url", api.url, "--token", api.settings.admin_token)

    async def prints_it_as_stuck():
        _, printed = await run("workflows", callback, *access)
        assert f"stuck: {words}" in printed and "not sent" in printed, printed
        return True

    await wait_until(prints_it_as_stuck, timeout=60)
    assert failing in (await run("workflows", "--status", "Failed", *access))[1]

    ada = await signed_in(api, f"/task?id={failing}", viewport={"width": 375, "height": 700})
    await expect(ada.main).to_contain_text("A later step failed. tasks.fail: ValueError('<b>boom</b>')")
    await ada.follow(ada.main.get_by_role("link", name="Workflow", exact=True))
    await expect(ada.rows).to_have_text([re.compile("tasks.succeed"), re.compile("tasks.fail")])
    for path in ("/workflows", f"/workflow?id={callback}", "/workflow?id=unseen"):
        await ada.go(path)
        await expect(ada.main).to_contain_text("which has no worker")
        assert await ada.page.evaluate("document.documentElement.scrollWidth") == 375, path


async def test_the_plugin_joins_the_members_of_a_top_level_chord(
    broker_url, redis_url, stack, start_worker, signatures
):
    api = await stack(broker_url)
    options = {"plugin": True, "config": {"result_backend": redis_url}}
    await start_worker(broker_url, **options)
    s = signatures(broker_url)
    members = [s("succeed", task_id="early"), s("sleep", 0, queue="nobody", task_id="late")]
    callback = chord(members, s("add", 1, 2)).delay().id
    if broker_url == redis_url:
        stuck = await reaches(
            api, "early", "its member tasks.sleep on the queue nobody, which has no worker", 2
        )
        assert stuck["groups"][0]["chord_id"] == callback
    else:
        assert (await reaches(api, "early", "callback is not recorded", 1))["status"] == "unknown"

    await start_worker(broker_url, queues=["nobody"], **options)

    # The plugin's word of a member's group can be stored after that member's success.
    async def is_whole_by_any_id():
        done = await reaches(api, "early", "All 3 runs succeeded", 3)
        ties = [(run["root_id"], run["parent_id"]) for run in done["runs"]]
        assert ties == [("early", None), ("late", None), ("late", "late")]
        assert done["groups"][0]["known_members"] == 2
        for wanted in ("late", callback, done["groups"][0]["group_id"]):
            assert (await api.get(f"/api/workflows/{wanted}"))["runs"] == done["runs"]
        return True

    await wait_until(is_whole_by_any_id, timeout=60)

    # The plugin keeps a failed task's message, which shows what was to follow.
    (s("fail", task_id="first") | s("add", 1, 2)).delay()

    async def shows_the_rest():
        return unsent(await reaches(api, "first", "It failed on tasks.fail", 1)) == [("tasks.add", "task")]

    await wait_until(shows_the_rest)
    await lists(api, ["first"])
