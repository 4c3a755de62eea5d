import asyncio
import re
import signal

import psutil
import pytest

from tests.support.commands import run
from tests.support.ports import free_port
from tests.support.services import Service
from tests.support.waiting import wait_until


def descendants(process):
    return psutil.Process(process.pid).children(recursive=True)


def alive(processes):
    def lives(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [process for process in processes if lives(process)]


def child_named(process, last_argument):
    children = psutil.Process(process.pid).children()
    return next(child for child in children if child.cmdline()[-1:] == [last_argument])


async def printed_sign_in(process):
    found = await wait_until(lambda: re.search(r"Sign in as (\S+) with the password (\S+)", process.log))
    return {"username": found[1], "password": found[2]}


async def signs_in(process, credentials):
    return (await process.request("POST", "/api/auth/login", token=None, json=credentials)).status == 200


async def exit_code(process, number=None):
    if number:
        process.send_signal(number)
    return await asyncio.to_thread(process.wait, 60)


@pytest.mark.chaos
async def test_a_private_database_outlives_crashes_and_restarts(start_process, redis_url):
    up = await start_process(Service("up", broker_url=redis_url))
    credentials = await printed_sign_in(up)
    assert f"{up.url}/" in up.log
    assert await signs_in(up, credentials)

    child_named(up, "api").kill()
    next(child for child in psutil.Process(up.pid).children() if child.name() == "postgres").kill()
    await wait_until(lambda: up.log.count('"restarting"') >= 2)
    await wait_until(lambda: signs_in(up, credentials), timeout=60)

    first_run = descendants(up)
    up.kill()
    await wait_until(lambda: all(process.name() in ("sh", "sleep") for process in alive(first_run)))
    await asyncio.to_thread(up.start)
    assert await signs_in(up, credentials)

    upkeep = await start_process(Service("migrate", data_dir=up.folder / "data"), wait=False)
    assert await exit_code(upkeep) == 0, upkeep.log

    await wait_until(lambda: up.log.count("is running at") == 2)
    second_run = descendants(up)
    assert await exit_code(up, signal.SIGHUP) == 0
    assert alive(second_run) == []
    assert up.log.count("Sign in as") == 1


@pytest.mark.chaos
async def test_each_broker_has_its_own_data_and_local_commands_need_no_token(
    start_process, redis_server, producer, tmp_path
):
    home = {"XDG_DATA_HOME": tmp_path / "home"}
    first_url, second_url = (f"{redis_server.url.rpartition('/')[0]}/{number}" for number in (0, 1))

    async def start(broker_url):
        service = Service("up", broker_url=broker_url, data_dir=tmp_path / "data")
        service.popen_options["env"] |= {name: str(value) for name, value in home.items()}
        up = await start_process(service)
        await wait_until(lambda: "is running at" in up.log)
        return up

    up = await start(first_url)
    producer(first_url).send_task("tasks.add", (1, 2))
    code, output = await run("user", "set-password", "admin", stdin=b"a long new password", **home)
    assert code == 0, output
    credentials = {"username": "admin", "password": "a long new password"}
    assert await signs_in(up, credentials)
    code, output = await run("queues", **home, http_proxy=f"http://127.0.0.1:{free_port()}", no_proxy="")
    assert code == 0 and "celery" in output
    code, output = await run("queues", "--url", f"127.0.0.1:{free_port()}", **home)
    assert code == 1 and "Set QUEUESCOPE_TOKEN" in output
    assert await exit_code(up, signal.SIGTERM) == 0
    assert "queuescope detach" in up.log

    up = await start(second_url)
    assert "has data of its own" in up.log
    assert not await signs_in(up, credentials)
    assert await exit_code(up, signal.SIGTERM) == 0

    place = ("-b", first_url, "--data-dir", str(tmp_path / "data"))
    code, output = await run("detach", *place, **home)
    assert code == 0, output
    assert redis_server.client().keys("queuescope*") == []
    up = await start(first_url)
    assert await signs_in(up, credentials)


async def test_only_the_api_listens_and_no_secret_is_on_a_command_line(
    start_service, redis_url, database_url
):
    up = await start_service("up", broker_url=redis_url)

    async def ingest_runs():
        return (await up.get("/api/ingest"))["replicas"]

    await wait_until(ingest_runs)
    processes = descendants(up)
    connections = [connection for process in processes for connection in process.net_connections()]
    assert [each.laddr.port for each in connections if each.status == psutil.CONN_LISTEN] == [up.port]
    assert not any(re.search("://|token", " ".join(process.cmdline())) for process in processes)
    assert await exit_code(up, signal.SIGTERM) == 0
    assert alive(processes) == []
    assert "Sign in as" not in up.log
    assert not (up.folder / "data").exists()


@pytest.mark.parametrize("mistake", ["port", "broker", "database", "spelling"])
async def test_a_mistake_ends_it_with_one_clear_message(start_process, redis_server, mistake):
    settings, message = {
        "port": ({"port": redis_server.port}, "the port is in use"),
        "broker": ({"broker_url": "reddis://:hunter2@127.0.0.1"}, "must start with a transport"),
        "database": ({"database_url": f"postgresql://u:hunter2@127.0.0.1:{free_port()}"}, "Cannot use the"),
        "spelling": ({"brokr_url": "redis://:hunter2@127.0.0.1"}, "Did you mean QUEUESCOPE_BROKER_URL?"),
    }[mistake]
    up = await start_process(Service("up", **{"broker_url": redis_server.url} | settings), wait=False)
    assert await exit_code(up) == 1
    assert message in up.log
    assert "hunter2" not in up.log
    assert len(up.log.splitlines()) == 1


@pytest.mark.chaos
async def test_the_demo_has_trouble_to_find_and_leaves_nothing(start_service):
    demo = await start_service("demo")
    assert await signs_in(demo, await printed_sign_in(demo))

    async def shows_trouble():
        queues = {queue["name"]: queue for queue in (await demo.get("/api/queues"))["queues"]}
        assert {"emails", "reports", "video"} <= queues.keys()
        assert (queues["emails"]["depth"] or 0) > 1000
        assert (queues["reports"]["reserved"] or 0) >= 12
        return (await demo.get("/api/tasks", task_name="shop.build_report", status="started"))["items"]

    await wait_until(shows_trouble, timeout=90, interval=0.5)
    processes = descendants(demo)
    assert await exit_code(demo, signal.SIGINT) == 0
    await wait_until(lambda: not alive(processes))
