"""Every read on a long history, and ingest on top of it: `python -m bench.reads [RUNS ...]`."""

import asyncio
import json
import subprocess
import sys
import time
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from functools import partial

from bench.measuring import Requests, durable_postgres, median_ms, print_heading, print_row
from bench.peers import CeleryManagerApi
from bench.seed import copy_to_peer, history_bytes, seed_history
from bench.stream import TASK_NAMES, WORKERS, Stream
from bench.systems import Queuescope, measure, query
from queuescope.api.app import ENDPOINTS
from queuescope.shared.runs.causes import id_of
from tests.support.process import clean_environment
from tests.support.redis import RedisServer
from tests.support.services import ADMIN_TOKEN
from tests.support.workers import Worker, make_producer

WAITING = 10_000
WORKER = "bench@test"
PEER_RUNS = 1_000_000
BESIDE_PEER = {
    "Queue list": "/api/queues",
    "Task list": "/api/tasks",
    "Status filter": "/api/tasks?status=failed",
    "Search, many matches": "/api/tasks?q=billing",
    "Search, few matches": "/api/tasks?q=acct-4242'",
    "Search, no match": "/api/tasks?q=nowhere",
}
COMMANDS = (
    ["queues"],
    ["tasks"],
    ["failures"],
    ["peek", "mail"],
    ["census", "mail"],
    ["doctor"],
    ["doctor", "--what-if", "celery"],
)


def every_read(task_id, operation_id):
    """Each GET route and page as it is first opened, then the filters and windows that cost the most."""
    names = {"name": "mail", "task_id": task_id, "failure_id": id_of(1), "operation_id": operation_id}
    needs = {"/queue": "?name=mail", "/task": f"?id={task_id}", "/operation": f"?id={operation_id}"}
    needs |= {"/workflow": needs["/task"], "/worker": f"?name={WORKER}"}
    paths = [
        each.path.replace("/workers/{name}", f"/workers/{WORKER}").format_map(names)
        + needs.get(each.path, "")
        for each in ENDPOINTS
        if each.method == "GET"
        and each.role
        and not each.path.endswith(".csv")
        and set(each.path_model.model_fields) <= set(names)
    ]
    day = (datetime.now(UTC) - timedelta(days=5)).date()
    filters = (
        *("status=succeeded", "status=queued", "status=lost", "offset=100000", "limit=1000"),
        *(
            f"task_name={TASK_NAMES[0]}",
            "queue=media",
            f"worker={WORKERS[0]}",
            f"date_from={day}&date_to={day}",
        ),
        f"status=failed&task_name={TASK_NAMES[0]}&worker={WORKERS[0]}",
        # These match nothing, which takes the longest to find out.
        *(f"task_name={TASK_NAMES[0]}&queue=media", f"status=queued&task_name={TASK_NAMES[0]}"),
        *("status=failed,lost", "status=lost,rejected", "status=succeeded,failed", "date_from=1h"),
        *(f"task_name={each}" for each in (f"{TASK_NAMES[0][:-1]}*", "nothing.*", "*.nothing")),
        *(f"root_id={task_id}", "exception_type=TimeoutError", "exception_type=Nothing"),
        *(f"dates=ended&date_from={day}&date_to={end}" for end in (day, f"{day}T00:01")),
        *("dates=ended&date_from=1h", f"dates=ended&status=failed&date_from={day}&date_to={day}"),
        *(f"failure_id={id_of(1)}", f"failure_id={id_of(1)}&status=failed", f"failure_id={id_of(10**9)}"),
        *("sort=runtime", "sort=wait", f"sort=runtime&task_name={TASK_NAMES[0]}", "sort=wait&status=failed"),
        *(f"q={task_id}", f"q={task_id[:8]}", "q=471100", "q=4242", "q=7", "q=billing", "q=nowhere"),
    )
    paths += [f"/api/tasks?{each}" for each in filters]
    paths += [
        f"/api/failures?{each}" for each in ("hours=6", "hours=72", "hours=720&sort=count", "q=nowhere")
    ]
    windows = ("hours=0.25", "hours=1", "hours=168", "queue=mail", f"task_name={TASK_NAMES[0]}")
    paths += [f"/api/insights?{each}" for each in windows]
    return [*paths, "/api/queues/mail/history?hours=336", "/api/broker/history?hours=336"]


def time_routes(requests, paths):
    """The first call counts apart, since pages and scrapes share their readings for a few seconds."""
    for path in paths:
        began = time.perf_counter()
        status = requests.send(path)[0].status
        first_ms = (time.perf_counter() - began) * 1000
        if 400 <= status < 500:
            yield f"`{path}` (not timed: it answers {status} here)", None, 0
            continue
        yield f"`{path}`", first_ms, median_ms(partial(requests.get, path), most=15, seconds=1)


def time_commands(url):
    environment = clean_environment(QUEUESCOPE_URL=url, QUEUESCOPE_TOKEN=ADMIN_TOKEN)

    def run(arguments):
        command = [sys.executable, "-m", "queuescope.cli", *arguments]
        finished = subprocess.run(command, env=environment, capture_output=True, check=False)
        assert finished.stdout, finished.stderr

    for arguments in COMMANDS:
        yield f"`queuescope {' '.join(arguments)}`", None, median_ms(partial(run, arguments), most=3)


def compare_with_peer(postgres, database_url, broker_url, requests):
    peer_database_url = postgres.databases.create(migrated=False)
    with CeleryManagerApi(broker_url, peer_database_url) as peer:
        asyncio.run(copy_to_peer(database_url, peer_database_url))
        theirs = peer.signed_in()
        print_heading("Beside celery-manager", "", "Queuescope ms", "celery-manager ms", "Times faster")
        for title, path in BESIDE_PEER.items():
            answers = [json.loads(each.get(path)).get("items", ()) for each in (requests, theirs)]
            assert len(answers[0]) == len(answers[1]), path
            our_ms, their_ms = (median_ms(partial(each.get, path)) for each in (requests, theirs))
            print_row(title, f"{our_ms:.1f}", f"{their_ms:.0f}", f"{their_ms / our_ms:.1f}")
    postgres.databases.drop(peer_database_url)


def ingest_rate(system, redis):
    result = measure(system, redis, Stream(redis.url, 600_000, 20_000, seed=2))
    assert not result.lost_runs
    return result.rate


def run(postgres, runs):
    with ExitStack() as stack:
        redis = stack.enter_context(RedisServer())
        database_url = postgres.databases.create()
        stack.callback(postgres.databases.drop, database_url)
        if runs:
            asyncio.run(seed_history(database_url, runs - WAITING))
        system = stack.enter_context(Queuescope(redis.url, database_url, postgres))
        if runs:
            with Worker(redis.url, WORKER, concurrency=2), system.start("api") as api:
                time_reads(postgres, system, redis, api, runs)
        return ingest_rate(system, redis)


def time_reads(postgres, system, redis, api, runs):
    with make_producer(redis.url) as producer:
        sent = [
            producer.send_task(TASK_NAMES[1], (number,), queue="mail").id for number in range(WAITING + 1)
        ]
    system.settle()
    requests = Requests(api.url)
    operation = json.loads(requests.send(f"/api/queues/mail/messages/{sent[0]}", "DELETE")[1])
    if runs == PEER_RUNS:
        compare_with_peer(postgres, system.database_url, redis.url, requests)
    oldest_id = query(system.database_url, "SELECT task_id FROM runs ORDER BY first_seen_at LIMIT 1")
    timed = [
        *time_routes(requests, every_read(oldest_id, operation["operation_id"])),
        *time_commands(api.url),
    ]
    megabytes = history_bytes(system.database_url) / 1e6
    print_heading(f"{runs:,} runs in {megabytes:,.0f} MB, slowest first", "", "First call ms", "Median ms")
    for title, first_ms, ms in sorted(timed, key=lambda row: -row[2]):
        print_row(title, f"{first_ms:.1f}" if first_ms else "", f"{ms:.1f}")


if __name__ == "__main__":
    sizes = [0, *map(int, sys.argv[1:] or (1_000_000, 10_000_000))]
    with durable_postgres() as server:
        server.databases.create_template()
        rates = [run(server, runs) for runs in sizes]
    print_heading("Ingest on a long history", "Runs stored", "Events per CPU-second", "Against none stored")
    for runs, rate in zip(sizes, rates, strict=True):
        print_row(f"{runs:,}", f"{rate:,.0f}", f"{rate / rates[0]:.2f}")
