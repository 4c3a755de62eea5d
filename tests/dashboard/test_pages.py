"""What needs no browser: empty and broken installations, roles, headers and shared readings."""

import asyncio
import html
import re
import time

from queuescope.api import pages as page_modules
from queuescope.api.web.endpoints import find_endpoints
from tests.support.access import PASSWORD, CookieClient, add_user, token_for
from tests.support.backlog import Backlog, operate
from tests.support.events import sent, store
from tests.support.services import ADMIN_TOKEN
from tests.support.unacked import take
from tests.support.waiting import wait_until

_NEED_A_SUBJECT = (
    "/queue",
    "/task",
    "/operation",
    "/worker",
    "/workflow",
    "/alerts/incidents/{incident_id}",
    "/failures/{failure_id}",
)
PAGES = [
    "/queue?name=celery",
    "/doctor/what-if?queue=celery",
    *(
        each.path
        for each in find_endpoints(page_modules)
        if each.method == "GET" and each.path not in _NEED_A_SUBJECT and not each.path.startswith("/login")
    ),
]


async def read(api, path, method="GET", token=ADMIN_TOKEN, **options):
    """The page's markup, once nothing in it is still being read."""

    async def complete():
        status, page = await api.request(method, path, token=token, **options)
        return (status, page) if "data-pending" not in page else None

    status, page = await wait_until(complete)
    assert status == 200, (path, text_of(page))
    return page


def text_of(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page.partition("<main")[2])).split())


def buttons_in(page):
    return set(re.findall(r"<button[^>]*>(?:<span>)?([A-Z][^<]*?) *<", page.partition("<main")[2]))


async def test_an_empty_installation_says_what_to_do_and_a_broken_broker_reads_unknown(
    broker_url, tcp_proxy, stack, unshared
):
    proxy = tcp_proxy(broker_url)
    api = await stack(proxy.url, services=["api"])
    texts = {path: text_of(await read(api, path)) for path in PAGES}
    for path in ("/", "/tasks", "/insights"):
        assert "worker_send_task_events = True task_send_sent_event = True" in texts[path]
    assert "celery -A your_app worker -E" in texts["/workers"]
    assert "Health is unknown" in texts["/doctor"]
    assert "not enough data" in texts["/doctor/what-if?queue=celery"]

    proxy.refuse()

    async def is_down():
        return "Depths are unknown." in await read(api, "/")

    await wait_until(is_down)
    pages = {path: await read(api, path) for path in PAGES}
    assert "Not reachable" in pages["/"]
    assert re.search(r'<b><span class="no-figure" title="[^"]+">unknown<', pages["/"])
    assert "The depth is unknown." in pages["/queue?name=celery"]
    assert not any("guest:guest" in page for page in pages.values())


async def test_rabbitmq_is_looked_into_only_on_request(amqp_url, management_url, stack, producer, unshared):
    api = await stack(
        amqp_url, services=["api"], queue_browser_amqp=True, rabbitmq_management_url=management_url
    )
    producer(amqp_url).send_task("tasks.add", (4711, 1))
    page = await read(api, "/queue?name=celery")
    assert ("4711" in page, "Looking disturbs" in page, 'id="live"' in page) == (False, True, True)

    async def shows_the_message():
        page = await read(api, "/queue?name=celery&look=true")
        return "4711" in page and page

    await wait_until(shows_the_message)
    assert "4711" not in await read(api, "/queue?name=celery&look=true", headers={"X-Refresh": "1"})

    async def counts_it_as_ready_again():
        sheet = await read(api, "/queue/purge?name=celery", "POST")
        return "Purge 1 message from celery?" in sheet and "sent after it begins" in sheet

    await wait_until(counts_it_as_ready_again)
    confirmed = {"confirmed": "true", "typed_name": "celery"}
    assert "Purged 1 message" in await read(api, "/queue/purge?name=celery", "POST", data=confirmed)


async def test_a_role_sees_only_its_own_controls(redis_server, database, stack, producer):
    api, client = await stack(redis_server.url, services=["api"]), redis_server.client()
    task_id, *_ = Backlog(client, producer(redis_server.url)).fill(["shop.sync", "shop.sync", "shop.mail"])
    take(client)
    await store(database, [sent(task_id, time.time())])
    await api.post("/api/queues/celery/messages/bulk", {"action": "delete", "filter": {"q": "mail"}})
    paths = [*PAGES, "/queue?name=celery&q=sync", "/tasks?status=queued", f"/task?id={task_id}"]
    paths.remove("/access")
    seen = {}
    for role in ("viewer", "operator", "admin"):
        token = await token_for(api, role)
        pages = [await read(api, path, token=token) for path in paths]
        seen[role] = set().union(*map(buttons_in, pages))
        assert ('href="/access"' in pages[0]) == (role == "admin")
    assert seen["viewer"] == {
        "Filter",
        "Search",
        "Show",
        "Compare",
        "Replay",
        "Copy",
        "Change password",
    }
    assert seen["operator"] - seen["viewer"] == {
        "Cancel",
        "Cancel all matching",
        "Pause",
        "Restore",
        "Add a mark",
        "Silence",
        "Turn events on",
        "State a schedule",
    }
    assert {"Purge", "Delete", "Move", "Delete all matching", "Undo", "Add a rule", "Add Slack"} <= seen[
        "admin"
    ]


async def test_the_policy_is_strict_and_sign_in_never_leaves_the_site(redis_url, stack):
    api = await stack(redis_url, services=["api"])
    await add_user(api, "ada")
    client, form = CookieClient(api.url), {"username": "ada", "password": PASSWORD}
    for elsewhere in ("//example.com", "/\\example.com", "https://example.com", "/\t/example.com"):
        await client.request("POST", "/login", params={"next": elsewhere}, data=form, allow_redirects=False)
        assert client.headers["Location"] == "/"
    for status, path, cause in (
        (404, "/nothing", "There is nothing at /nothing."),
        (404, "/queue?name=%3Cb%3E", "No queue is called '<b>'."),
        (400, "/tasks?date_from=soon", "The field date_from is invalid"),
        (403, "/access", "This needs the admin role"),
    ):
        answer = await client.request("GET", path)
        assert (answer.status, cause in text_of(answer.body)) == (status, True), text_of(answer.body)
    policy = client.headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy


async def test_fifty_viewers_cost_the_broker_at_most_twice_what_one_does(
    redis_server, stack, producer, monkeypatch
):
    for age in (
        "pages.frame.MAX_AGE_SECONDS",
        "pages.queues._SCAN_AGE_SECONDS",
        "web.outage._MAX_AGE_SECONDS",
    ):
        monkeypatch.setattr(f"queuescope.api.{age}", 600)
    api, client = await stack(redis_server.url, services=["api"]), redis_server.client()
    Backlog(client, producer(redis_server.url)).fill(["shop.sync"] * 100)

    async def commands_for(viewers):
        client.config_resetstat()
        for path in ("/", "/queue?name=celery", "/queue?name=celery&q=sync", "/held", "/held/delayed"):
            # As open pages ask. A search that a person sends is never answered from an earlier one.
            await asyncio.gather(*(read(api, path, headers={"X-Refresh": "1"}) for _ in range(viewers)))
        return client.info("stats")["total_commands_processed"]

    one = await commands_for(1)
    await api.stop("api")
    await api.start("api")
    assert 5 < await commands_for(50) <= 2 * one


async def test_an_operation_from_elsewhere_shows_its_progress_and_outdates_the_census(
    redis_server, database, stack, producer
):
    api = await stack(redis_server.url, services=["api"])
    Backlog(redis_server.client(), producer(redis_server.url)).fill(["shop.sync", "shop.mail"])
    assert "shop.sync 1 50%" in text_of(await read(api, "/queue?name=celery"))

    async def shows_progress():
        return "so far" in await read(api, "/queue?name=celery")

    async with database.transaction() as connection:
        await connection.execute("LOCK TABLE runs IN SHARE MODE")
        deleting = asyncio.create_task(
            operate(api, "/api/queues/celery/messages/bulk", action="delete", filter={"q": "mail"})
        )
        await wait_until(shows_progress)
        assert "so far" in (await api.request("GET", "/operations")).body
    await deleting
    assert "shop.sync 1 100%" in text_of(await read(api, "/queue?name=celery"))
