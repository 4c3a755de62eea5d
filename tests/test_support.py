"""The support that other tests rest on."""

import subprocess
import sys

import psutil
import pytest
import redis

from tests.support.process import REPOSITORY
from tests.support.redis import RedisServer
from tests.support.waiting import block_until, wait_until


async def test_a_worker_runs_what_a_producer_sends(broker_url, start_worker, producer):
    worker = await start_worker(broker_url)
    sent = producer(broker_url).send_task("tasks.retry_late", (1,))
    await wait_until(lambda: worker.executions == [sent.id, sent.id])


@pytest.mark.parametrize("options", [{"tls": True}, {"unix_socket": True, "password": "p@ss"}])
def test_redis_comes_back_at_the_same_address(options):
    with RedisServer(**options) as server:
        server.kill()
        assert server.start().client().ping()


def test_the_proxy_hangs_refuses_and_recovers(redis_url, tcp_proxy):
    proxy = tcp_proxy(redis_url)
    client = redis.Redis.from_url(proxy.url, socket_timeout=0.2)
    proxy.go_silent()
    with pytest.raises(redis.TimeoutError):
        client.ping()
    proxy.refuse()
    with pytest.raises(redis.ConnectionError):
        client.ping()
    proxy.pass_through()
    assert redis.Redis.from_url(proxy.url).ping()


def test_a_server_dies_with_a_killed_run():
    script = "from tests.support.redis import *; s = RedisServer().start(); print(s.pid, flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], cwd=REPOSITORY, **pipes) as run:
        server = psutil.Process(int(run.stdout.readline()))
        run.kill()
    block_until(lambda: not server.is_running() or server.status() == psutil.STATUS_ZOMBIE)
