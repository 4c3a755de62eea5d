"""The shortcut for common runs gives the rows and the sums that the full merge gives."""

import random

from queuescope.ingest.folding import BatchBuilder
from queuescope.ingest.merge import merge
from queuescope.ingest.shortcut import merge_simple
from queuescope.sampler.tally_sums import sum_tallies
from queuescope.shared.protocol.routing import named_routes
from queuescope.shared.runs.rows import Row
from tests.support.events import received, sent, whole_run


def news_of(events):
    builder = BatchBuilder(store_args=True)
    builder.add(events)
    return builder.take().runs["id"]


def summed(tallies):
    sums = sum_tallies(tallies)
    counters = {
        key: {name: round(n, 3) for name, n in each.items() if round(n, 3)}
        for key, each in sums.counters.items()
    }
    return dict(sums.rollups), counters


def test_it_agrees_with_the_full_merge():
    chance, taken = random.Random(1), 0
    for _ in range(400):
        events = whole_run("id", 1.8e9 + chance.random(), wait=chance.uniform(0.1, 2), args="(4711,)")
        events[0]["timestamp"] += chance.choice([0, 0, 0, 0.3, 9])
        events = [each for each in events if chance.random() < 0.9] or events
        if chance.random() < 0.3:
            chance.shuffle(events)
        stored, quick, full = None, [], []
        while events:
            size = chance.randint(1, 4)
            news, events = news_of(events[:size]), events[size:]
            row = merge("id", news, stored, full, [])
            if short := merge_simple("id", news, stored, quick):
                assert Row(*short) == row
                taken += 1
            else:
                merge("id", news, stored, quick, [])
            stored = row
        assert summed(quick) == summed(full)
    assert taken > 300


async def test_a_run_takes_the_only_queue_that_it_can_have_come_from(database):
    reports = {
        "one@test": {"queues": [{"name": "mail"}]},
        "two@test": {
            "queues": [{"name": "mail"}, {"name": "video"}],
            "config": {"routes": named_routes({"media.*": {"queue": "video"}})},
        },
    }
    for name, report in reports.items():
        await database.execute(
            "INSERT INTO workers (name, replied_at, report) VALUES ($1, now(), $2)", name, report
        )
    builder = BatchBuilder(store_args=True)
    await builder.inference.refresh(database)
    calls = [
        ("app.work", "one@test"),
        ("media.cut", "two@test"),
        ("app.work", "two@test"),
        ("app.work", "new@test"),
    ]
    builder.add([received(str(number), 1.8e9, *call) for number, call in enumerate(calls)])
    rows = [merge(task_id, news, None, [], []) for task_id, news in builder.take().runs.items()]
    assert [row.queue for row in rows] == ["mail", "video", None, None]
    assert merge("id", news_of([sent("id", 1.8e9, queue="named")]), rows[0], [], []).queue == "named"
