"""The dashboard: the Queues page with 200 queues, its script and style, and what open pages cost the broker."""

import asyncio
import re
import time

import aiohttp

from bench.measuring import Requests, median_ms, print_heading, print_row
from queuescope.shared.base.database import Database
from tests.support.backlog import Backlog
from tests.support.events import store, whole_run
from tests.support.postgres import PostgresServer
from tests.support.redis import RedisServer
from tests.support.services import ADMIN_TOKEN, Service
from tests.support.waiting import block_until
from tests.support.workers import make_producer

QUEUES = [f"queue-{number:03}" for number in range(200)]
DEPTH = 25
REFRESH_SECONDS = 5
REFRESHES = 3
# Every open dashboard shows each of the pages that read the broker.
WATCHED = ("/", f"/queue?name={QUEUES[0]}", "/held")


async def seed(database_url):
    async with Database(database_url) as database:
        await database.execute(
            "INSERT INTO queue_samples (sampled_at, queue, depth) "
            "SELECT date_trunc('minute', now()) - make_interval(mins => n), queue, abs(hashtext(queue || n) % 500) "
            "FROM generate_series(1439, 1, -1) n, unnest($1::text[]) queue",
            QUEUES,
        )
        began = time.time() - 60
        runs = (
            whole_run(f"{queue}-{n}", began + n, n / 3, queue=queue) for queue in QUEUES for n in range(10)
        )
        await store(database, [event for run in runs for event in run])
        await database.execute("ANALYZE")


def measure_page(api):
    requests = Requests(api.url)

    def complete():
        page = requests.get("/").decode()
        return page.count('<path class="area"') == page.count(f"<b>{DEPTH}</b>") == len(QUEUES) and page

    block_until(lambda: (page := complete()) and "no runs" not in page.partition(QUEUES[0])[2], 60, 0.5)
    page, unshared = complete(), []
    shared_ms = median_ms(lambda: requests.get("/"))
    for _ in range(3):
        time.sleep(REFRESH_SECONDS)
        began = time.perf_counter()
        requests.get("/")
        unshared.append((time.perf_counter() - began) * 1000)
    links = re.findall(r'<(?:script src|link rel="stylesheet" href)="([^"]+)"', page)
    kilobytes = sum(len(requests.get(link)) for link in links) / 1000
    print_row("Queues page, 200 queues, reading the broker", f"{sorted(unshared)[1]:.0f} ms", "under 100 ms")
    print_row("The same, sharing another viewer's reading", f"{shared_ms:.0f} ms", "under 100 ms")
    print_row(f"Script and style, {len(links)} files, not compressed", f"{kilobytes:.0f} KB", "under 150 KB")


async def commands_for(dashboards, api, client):
    """Refreshes as the page's script does, with the dashboards spread evenly over the interval."""

    async def keep_open(session, path, delay_seconds):
        await asyncio.sleep(delay_seconds)
        while time.monotonic() < ends:
            async with session.get(api.url + path) as response:
                assert response.status == 200 and "</main>" in await response.text()
            await asyncio.sleep(min(REFRESH_SECONDS, ends - time.monotonic()))

    await asyncio.sleep(REFRESH_SECONDS)  # so that no earlier reading is shared
    client.config_resetstat()
    ends = time.monotonic() + REFRESHES * REFRESH_SECONDS
    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {ADMIN_TOKEN}"}) as session:
        delays = [REFRESH_SECONDS * each / dashboards for each in range(dashboards)]
        await asyncio.gather(*(keep_open(session, path, delay) for path in WATCHED for delay in delays))
    return client.info("stats")["total_commands_processed"]


def main():
    with PostgresServer() as postgres, RedisServer() as redis, make_producer(redis.url) as app:
        client, database_url = redis.client(), postgres.url
        settings = {"broker_url": redis.url, "database_url": database_url, "task_queues": QUEUES}
        for queue in QUEUES:
            Backlog(client, app, queue).fill(["shop.sync"] * DEPTH)
        with Service("api", admin_token=ADMIN_TOKEN, **settings) as api:
            asyncio.run(seed(database_url))
            print_heading("The dashboard", "Measure", "Result", "Target")
            with Service("sampler", **settings):
                measure_page(api)
            # Without the sampler, whose steady polling would flatter the ratio.
            one, fifty = (asyncio.run(commands_for(dashboards, api, client)) for dashboards in (1, 50))
            result = f"{fifty:,} against {one:,}: {fifty / one:.2f} times"
            print_row("Broker commands, fifty open dashboards against one", result, "at most 2 times")


if __name__ == "__main__":
    main()
