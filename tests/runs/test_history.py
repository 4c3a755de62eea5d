"""Segments: every run stays within reach, hot queries use their indexes, and pruning frees the disk."""

import json
import time
import uuid
from datetime import timedelta
from typing import NamedTuple

import asyncpg
import pytest

from queuescope.api.features.runs import searching
from queuescope.api.features.runs.matching import matching_query, queries
from queuescope.api.features.runs.search_terms import search_terms
from queuescope.ingest.folding import BatchBuilder
from queuescope.ingest.writer import Writer
from queuescope.sampler.jobs import retention
from queuescope.sampler.jobs.rollups import absorb_tallies
from queuescope.shared.base.database import Database
from queuescope.shared.base.settings import Settings
from queuescope.shared.protocol.search import Search
from queuescope.shared.runs import segments
from queuescope.shared.runs.pruning import prune_runs
from queuescope.shared.runs.writes import mark_ended
from tests.support.events import event, received, sent, store, whole_run
from tests.support.postgres import PASSWORD

DAY = 86_400
SHOWN = '{"shows_waiting_args": true}'
NOW = time.time()


class Seen(NamedTuple):
    task_id: str
    last_event_at: object


def id_of(number):
    return str(uuid.UUID(int=number * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128))


def runs(numbers, at):
    return [
        each
        for n in numbers
        for each in whole_run(
            id_of(n),
            at + n,
            name=f"app.task_{'abcdefghij'[n % 10]}",
            queue=f"q{n % 7}",
            worker=f"w{n % 9}@test",
            args=f"({n + 100_000},)",
            error="KeyError('k')" if n % 4 == 0 else None,
        )
    ]


async def seal(database):
    await database.execute(
        "SELECT open_run_segment('succeeded', false), open_run_segment('unsuccessful', false)"
    )
    await segments.seal_full_segments(database, dict.fromkeys(segments.KINDS, 0))


async def test_late_events_and_reused_ids_reach_sealed_segments(database, monkeypatch):
    monkeypatch.setattr(segments, "FULL_RUNS", 100)
    monkeypatch.setattr("queuescope.shared.runs.store._FILTER_BYTES", 256)
    at = NOW - DAY

    async with Writer(database) as writer:

        async def write(events):
            builder = BatchBuilder(store_args=True)
            builder.add(events)
            await writer.write_once(builder.take())

        for start in (0, 400):
            await write(runs(range(start, start + 400), at))
            await segments.seal_full_segments(database, dict.fromkeys(segments.KINDS, 0))
        assert await database.fetchval("SELECT count(id_filter) FROM run_segments") == 4
        await write([sent("marked", at)])
        await write(runs(range(800), at))
        await write([sent(id_of(n), NOW) for n in range(0, 800, 3)])
        # The writer remembers this run, and must notice that somebody else has changed it.
        seen = Seen(
            *await database.fetchrow("SELECT task_id, last_event_at FROM runs WHERE task_id = 'marked'")
        )
        assert await mark_ended(database, "unknown", {seen: "Nobody saw it end."}) == 1
        await write([received("marked", at - 1)])
        await segments.file_away_marked_runs(database)
        marked = "SELECT status, reason, received_at IS NOT NULL FROM runs WHERE task_id = 'marked'"
        assert tuple(await database.fetchrow(marked)) == ("unknown", "Nobody saw it end.", True)
        await write([event("started", "marked", at + 5)])
        assert tuple(await database.fetchrow(marked)) == ("started", None, True)

    counted = "SELECT count(*), count(DISTINCT task_id), count(*) FILTER (WHERE status = 'queued') FROM runs"
    assert tuple(await database.fetchrow(counted)) == (801, 801, 267)
    assert await database.fetchval("SELECT sum(runs) FROM run_segments") == 800 - 267


async def test_pruning_drops_whole_segments_and_reports_the_size(database, redis_url, stack, monkeypatch):
    monkeypatch.setattr(segments, "FEW_RUNS", 10)
    for start, days in ((0, 40), (100, 5)):
        await store(database, runs(range(start, start + 100), NOW - days * DAY))
        await seal(database)
    far = (sent("far", NOW - 40 * DAY, eta="2999-01-01T00:00:00"), sent("forgotten", NOW - 40 * DAY))
    await store(database, [*far, *whole_run("late", NOW - 40 * DAY), *runs(range(200, 1400), NOW - 2_000)])
    tables = "SELECT count(*) FROM pg_inherits WHERE inhparent = 'stored_runs'::regclass"
    assert await database.fetchval(tables) == 7

    settings = {"broker_url": redis_url, "succeeded_run_retention_days": 2}
    assert (await retention.prune(Settings(**settings), database)).runs_deleted == 100 + 75 + 2
    assert await database.fetchval(tables) == 4

    await absorb_tallies(database)
    await database.execute(
        "UPDATE installation SET covered = tstzmultirange(tstzrange(now() - $1::interval, now()))",
        timedelta(hours=12),
    )
    size = await (await stack(redis_url, ("api",), succeeded_run_retention_days=2)).get("/api/storage")
    good, bad = size["succeeded"], size["unsuccessful"]
    assert (size["runs"], good["runs"], good["runs_per_day"], bad["runs_per_day"]) == (1226, 900, 1800, 600)
    average = (good["bytes"] + bad["bytes"]) / 1225
    assert size["projected_bytes"] == pytest.approx(average * (1800 * 2 + 600 * 30), rel=0.01)


async def test_idle_and_surplus_counters_are_pruned(database, redis_url, monkeypatch):
    monkeypatch.setattr(retention, "_MOST_COUNTERS", 2)
    await database.execute(
        "INSERT INTO counters SELECT 'q', hours, '{}', '{}', now() - hours * interval '1 hour'"
        " FROM unnest('{0, 0.1, 0.2, 2, 300}'::numeric[]) AS hours"
    )
    await retention.prune(Settings(broker_url=redis_url), database)
    assert await database.fetchval("SELECT array_agg(task_name ORDER BY 1) FROM counters") == [
        "0",
        "0.1",
        "0.2",
    ]


def scans(plan):
    if "Relation Name" in plan or "Index Name" in plan:
        yield plan
    for part in plan.get("Plans", ()):
        yield from scans(part)


async def test_hot_queries_use_their_indexes(database):
    await store(database, runs(range(12_000), NOW - DAY))
    await seal(database)
    await database.execute("VACUUM ANALYZE")

    async def used(query, *arguments):
        """How the large segment is read."""
        (plan,) = json.loads(await database.fetchval(f"EXPLAIN (FORMAT JSON) {query}", *arguments))
        reads = [each for each in scans(plan["Plan"]) if each["Node Type"] != "Bitmap Heap Scan"]
        names = {each.get("Index Name") or f"{each['Relation Name']}_scan" for each in reads}
        return {
            name.removeprefix("succeeded_runs_1") for name in names if name.startswith("succeeded_runs_1")
        }

    async def listed(status=None, name=None, queue=None, worker=None):
        filters = (status and [status], name, queue, worker, None, None, None, SHOWN)
        return await used(matching_query(queries["page"]), *filters, None, None, 51, 0, 100)

    async def searched(terms):
        return await used(
            matching_query(queries["some"]), None, None, None, None, terms, None, None, SHOWN, 100
        )

    assert await used(queries["by_id"], [id_of(5)]) == {"_pkey"}
    assert await listed() == {"_by_time"}
    assert await listed(name="app.task_b") == {"_by_name"}
    assert await listed(queue="q1") == {"_by_queue"}
    assert await listed(worker="w1@test") == {"_by_worker"}
    assert await listed("failed") == await listed("queued") == set()
    assert await searched(search_terms("104711")) == {"_by_number", "_pkey"}
    assert await searched(search_terms(id_of(5)[:8], texts=False)) == {"_pkey"}
    assert await used("SELECT FROM runs WHERE other_root_id = $1 OR task_id = $1", "r") == {
        "_by_root",
        "_pkey",
    }


TEXTS = (
    *(
        "(4711,)",
        "(147110,)",
        "(24711,)",
        "('INV4711',)",
        "(4711.5,)",
        "(3.4711,)",
        "('4711x', 'a1b4711')",
        "(-4711,)",
    ),
    *(
        "('0a1b2c3d-4711-4711-8000-000000004711',)",
        "('O\\'Brien',)",
        '("o\'brien",)',
        "('ZOË 50%',)",
        "('v1.2',)",
    ),
)


async def test_a_search_finds_what_the_rule_says(database, redis_url, stack):
    ids = [f"{number:02}{each}" for number, each in enumerate(["4711-ABCDEF", "abcdef-4711"] * 7)]
    await store(database, [sent(task_id, NOW, args=text) for task_id, text in zip(ids, TEXTS, strict=False)])
    api = await stack(redis_url, ("api",))
    for q in (
        "4711",
        "4711.5",
        "3.4711",
        "1.2",
        "2",
        "8000",
        "O'Brien",
        "zoë",
        "50%",
        "004711-a",
        "004711-",
        "abcdef",
    ):
        rule = Search(q)
        expected = {
            each
            for each, text in zip(ids, TEXTS, strict=False)
            if rule.matches_id(each) or rule.matches(text)
        }
        assert {run["task_id"] for run in (await api.get("/api/tasks", q=q))["items"]} == expected, q


async def test_a_slow_search_stops_and_can_go_further_back(database, redis_url, stack, monkeypatch):
    monkeypatch.setattr(searching, "FIRST_STRETCH_RUNS", 20)
    monkeypatch.setattr(searching, "READING_SECONDS", 0)
    await store(
        database, [*runs(range(100), NOW - DAY), sent("mention", NOW - 2 * DAY, args=f"('{id_of(1)}',)")]
    )
    api = await stack(redis_url, ("api",))
    for q, first, in_all in ((id_of(1), [id_of(1)], [id_of(1), "mention"]), ("(100002,", [], [id_of(2)])):
        pages = [await api.get("/api/tasks", q=q)]
        while pages[-1]["next_cursor"]:
            assert pages[-1]["searched_back_to"] and pages[-1]["total_is_estimate"]
            pages.append(await api.get("/api/tasks", q=q, cursor=pages[-1]["next_cursor"]))
        assert [run["task_id"] for run in pages[0]["items"]] == first
        assert [run["task_id"] for page in pages for run in page["items"]] == in_all
        assert (pages[-1]["total"], pages[-1]["total_is_estimate"]) == (len(in_all), False)


async def test_a_role_that_cannot_change_tables_tends_them_and_a_reader_cannot(database, database_url):
    writer, reader = (f"{kind}_{uuid.uuid4().hex}" for kind in ("writer", "reader"))
    for role, rights in ((writer, "SELECT, INSERT, UPDATE, DELETE"), (reader, "SELECT")):
        await database.execute(
            f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'; GRANT {rights} ON ALL TABLES IN SCHEMA public TO {role};"
            f"ALTER DEFAULT PRIVILEGES GRANT {rights} ON TABLES TO {role}"
        )
    async with Database(database_url.replace("//queuescope:", f"//{writer}:")) as writing:
        for _ in range(2):
            await store(writing, runs(range(8), NOW - 40 * DAY))
            assert await prune_runs(writing, dict.fromkeys(segments.KINDS, DAY)) == 8
        await writing.execute("SELECT compact_live_runs()")
    async with Database(database_url.replace("//queuescope:", f"//{reader}:")) as reading:
        with pytest.raises(asyncpg.InsufficientPrivilegeError, match="may delete runs"):
            await seal(reading)
