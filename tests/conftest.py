"""Fixtures on real, throwaway servers. docs/development.md describes them."""

import asyncio
import gc
import os
from contextlib import AsyncExitStack, ExitStack

import pytest
import structlog

from queuescope.shared.base.database import Database
from tests.support.process import clean_environment
from tests.support.proxy import TcpProxy
from tests.support.redis import RedisServer
from tests.support.services import QUICK_SETTINGS, SERVICES, Service, Stack
from tests.support.shared_servers import hosting_shared_servers, shared_databases, shared_rabbit
from tests.support.workers import Worker, make_producer


def pytest_configure(config):
    # Services run in this process, and their own command raises the threshold too.
    gc.set_threshold(100_000)
    for name in os.environ.keys() - clean_environment().keys():
        del os.environ[name]
    if not hasattr(config, "workerinput"):
        hosting = ExitStack()
        hosting.enter_context(hosting_shared_servers())
        config.add_cleanup(hosting.close)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Marks each test with what it runs on, for `make test-matrix`."""
    for item in items:
        broker = item.callspec.params.get("broker_url") if hasattr(item, "callspec") else None
        for marker, needed in (
            ("workers", "start_worker" in item.fixturenames),
            ("redis", "redis_server" in item.fixturenames or broker == "redis"),
            ("rabbitmq", "rabbit_server" in item.fixturenames or broker == "amqp"),
        ):
            if needed:
                item.add_marker(marker)
        if broker == "amqp" and item.get_closest_marker("long_on_rabbitmq"):
            item.add_marker("chaos")


@pytest.fixture(scope="session")
def databases():
    return shared_databases()


@pytest.fixture
def database_url(databases):
    url = databases.create()
    yield url
    databases.drop(url)


@pytest.fixture
def empty_database_url(databases):
    url = databases.create(migrated=False)
    yield url
    databases.drop(url)


@pytest.fixture
async def database(database_url):
    async with Database(database_url) as database:
        yield database


@pytest.fixture
def redis_server():
    with RedisServer() as server:
        yield server


@pytest.fixture
def redis_url(redis_server):
    return redis_server.url


@pytest.fixture(scope="session")
def rabbit_server():
    """Shared by all tests. For an outage, use a TcpProxy or a RabbitServer of your own."""
    return shared_rabbit()


@pytest.fixture
def amqp_url(rabbit_server):
    url = rabbit_server.create_vhost()
    yield url
    rabbit_server.delete_vhost(url)


@pytest.fixture
def management_url(rabbit_server):
    return rabbit_server.management_url


@pytest.fixture(params=["redis", "amqp"])
def broker_url(request):
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def tcp_proxy():
    with ExitStack() as proxies:
        yield lambda url: proxies.enter_context(TcpProxy(url))


@pytest.fixture
def producer():
    with ExitStack() as apps:

        def make(broker_url, **config):
            app = apps.enter_context(make_producer(broker_url, **config))
            # kombu keeps pools for the life of the process, by URL.
            apps.callback(lambda: app.pool.force_close_all())
            return app

        yield make


@pytest.fixture
def start_process():
    """`await start_process(RedisServer(tls=True))`. A failed test shows each process's log."""
    with ExitStack() as processes:

        async def start(process, wait=True):
            processes.callback(process.close)
            processes.callback(lambda: print(f"--- {process.command}\n{process.log[-10_000:]}"))
            return await asyncio.to_thread(process.start, wait)

        yield start


@pytest.fixture
def start_worker(start_process):
    async def start(broker_url, wait=True, **options):
        return await start_process(Worker(broker_url, **options), wait)

    return start


@pytest.fixture
def start_service(database_url, start_process):
    async def start(name, *args, wait=True, **settings):
        settings = QUICK_SETTINGS | {"database_url": database_url} | settings
        return await start_process(Service(name, *args, **settings), wait)

    return start


@pytest.fixture
async def stack(database_url):
    async with AsyncExitStack() as stacks:

        async def start(broker_url, services=SERVICES, wait=True, **settings):
            made = Stack(
                **QUICK_SETTINGS | {"broker_url": broker_url, "database_url": database_url} | settings
            )
            stacks.push_async_callback(made.stop)
            await made.start(*services, wait=wait)
            return made

        yield start


@pytest.fixture(autouse=True)
def _default_logs():
    """A command that ran in this process leaves the logs on its own standard error."""
    structlog.reset_defaults()
    # The default draws each traceback with Rich, which holds up the services' loop for seconds.
    renderer = structlog.dev.ConsoleRenderer(colors=False, exception_formatter=structlog.dev.plain_traceback)
    structlog.configure(processors=[*structlog.get_config()["processors"][:-1], renderer])
