"""Each attempt of a run stays visible, through the API and on its page."""

import time

import pytest

from queuescope.sampler.jobs.rollups import absorb_tallies
from queuescope.shared.runs.progress import LATEST_ATTEMPTS
from tests.support.access import CookieClient, add_user
from tests.support.events import event, received, sent, store, whole_run

T = round(time.time()) - 10_000.0
A, B = "w1@test", "w2@test"
KILLED = {
    "exception": "ExceptionWithTraceback()",
    "traceback": 'Traceback (most recent call last):\n  File "pool.py", line 1\n    raise\n'
    "billiard.exceptions.TimeLimitExceeded: TimeLimitExceeded(1,)\n",
}


def retrying(task_id, number, error):
    at = T + 10 * number
    return [
        received(task_id, at + 1, retries=number) | {"parent_id": task_id if number else None},
        event("started", task_id, at + 2),
        sent(task_id, at + 3, retries=number + 1) | {"parent_id": task_id},
        event("retried", task_id, at + 4, exception=error, traceback=f"Traceback\n{error}"),
    ]


STORIES = [
    *(sent("twice", T), *retrying("twice", 0, "KeyError('first')"), *retrying("twice", 1, "OSError(4711)")),
    *whole_run("twice", T + 20, retries=2)[1:],
    *(sent("waiting", T), *retrying("waiting", 0, "KeyError('k')"), received("waiting", T + 5, retries=1)),
    *whole_run("restored", T)[:3],
    *whole_run("restored", T + 600, worker=B)[1:],
    *(*whole_run("resent", T, error="KeyError('k')"), *whole_run("resent", T + 60, args="(2,)")[:3]),
    *(*whole_run("broadcast", T, error="OSError('disk')"), *whole_run("broadcast", T + 0.1, worker=B)[1:]),
    *whole_run("killed", T, name="app.slow")[:3],
    *(event("failed", "killed", T + 2, **KILLED), event("failed", "killed", T + 2.1, **KILLED)),
    *(sent("expired", T), event("revoked", "expired", T + 5, expired=True, terminated=False)),
    *(sent("shadowed", T, "app.real"), *whole_run("shadowed", T, name="an alias", args="([1, ...],)")[1:]),
    sent("for ever", T),
    *(each for number in range(40) for each in retrying("for ever", number, f"E({number})")),
]


@pytest.fixture
async def api(redis_url, stack, database):
    for start in range(0, len(STORIES), 7):
        await store(database, STORIES[start : start + 7])
    return await stack(redis_url, ("api",))


async def test_every_attempt_is_told(api, database):
    runs = {run["task_id"]: run for run in (await api.get("/api/tasks"))["items"]}

    def told(task_id, *fields):
        return [tuple(attempt[field] for field in fields) for attempt in runs[task_id]["attempts"]]

    async def found(**query):
        return {run["task_id"] for run in (await api.get("/api/tasks", **query))["items"]}

    assert told("twice", "number", "outcome", "exception", "traceback") == [
        (1, "retried", "KeyError('first')", "Traceback\nKeyError('first')"),
        (2, "retried", "OSError(4711)", "Traceback\nOSError(4711)"),
        (3, "succeeded", None, None),
    ]
    assert [runs["twice"][field] for field in ("status", "exception", "parent_id")] == [
        "succeeded",
        None,
        None,
    ]
    assert await found(q="first") == await found(q="4711") == {"twice"}
    assert await found(status="retried") == {"waiting", "for ever"}

    assert told("restored", "worker", "outcome") == [(A, "unknown"), (B, "succeeded")]
    assert runs["restored"]["received_at"] == runs["restored"]["attempts"][1]["received_at"]
    assert (runs["restored"]["wait_seconds"], runs["restored"]["buffer_wait_seconds"]) == (1, 0.75)

    assert told("resent", "outcome") == [("failed",), (None,)]
    assert [runs["resent"][field] for field in ("status", "finished_at", "args")] == ["started", None, "(2,)"]
    assert told("broadcast", "worker", "outcome") == [(A, "failed"), (B, "succeeded")]
    assert (runs["broadcast"]["status"], runs["broadcast"]["exception_type"]) == ("failed", "OSError")
    assert told("killed", "outcome", "exception") == [("failed", "TimeLimitExceeded(1,)")]
    assert (runs["expired"]["status"], runs["expired"]["reason"]) == ("revoked", "expired")
    assert runs["shadowed"]["task_name"] == "app.real"
    assert [task_id for task_id, run in runs.items() if run["args_shortened"]] == ["shadowed"]
    kept = [(number + 1, f"E({number})") for number in (0, *range(41 - LATEST_ATTEMPTS, 40))]
    assert told("for ever", "number", "exception") == [*kept, (41, None)]

    await absorb_tallies(database)
    counters = dict(await database.fetch("SELECT task_name, totals FROM counters WHERE queue = 'celery'"))
    assert {name: count for name, count in counters["app.slow"].items() if "failed" in name} == {
        "failed:TimeLimitExceeded": 1
    }
    assert "an alias" not in counters
    assert (
        await database.fetchval("SELECT sum(retried) FROM rollups") == counters["app.work"]["retried"] == 43
    )

    browser = CookieClient(api.url)
    await add_user(api, "ada")
    await browser.sign_in("ada")
    page = (await browser.request("GET", "/task?id=twice")).body
    assert "Attempt 3" in page and "OSError(4711)" in page
