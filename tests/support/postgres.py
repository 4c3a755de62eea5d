import asyncio
import functools
import os
import signal
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import asyncpg
from structlog.testing import capture_logs

from queuescope.cli.postgres_programs import hand_to_server, installed_servers
from queuescope.shared.base.database import Database
from queuescope.shared.base.migrate import migrate
from tests.support.ports import free_port
from tests.support.process import Process

PASSWORD = "pg-s3cret"
_TEMPLATE = "migrated"


def _run(coroutine):
    """Works whether or not this thread has a running loop."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, coroutine).result()


class Databases:
    """Makes and drops databases on a running server."""

    def __init__(self, url):
        self.url = url

    def create(self, migrated=True):
        return self._create(f"test_{uuid.uuid4().hex}", _TEMPLATE if migrated else "template0")

    def drop(self, url):
        _run(self._execute(f"DROP DATABASE IF EXISTS {url.rpartition('/')[2]} WITH (FORCE)"))

    def create_template(self):
        async def fill(url):
            async with Database(url) as database:
                await migrate(database)

        with capture_logs():
            _run(fill(self._create(_TEMPLATE, "template0")))

    def _create(self, name, template):
        _run(self._execute(f"CREATE DATABASE {name} TEMPLATE {template}"))
        return f"{self.url.rpartition('/')[0]}/{name}"

    async def _execute(self, statement):
        connection = await asyncpg.connect(self.url)
        try:
            await connection.execute(statement)
        finally:
            await connection.close()


class PostgresServer(Process):
    """`url` is an empty database. Keywords are PostgreSQL settings. `kill` is a crash."""

    stop_signal = signal.SIGINT
    # SIGKILL would leave the backends and a shared memory segment behind.
    kill_signal = signal.SIGQUIT

    def __init__(self, **config):
        super().__init__(cwd="/")
        self.port = free_port()
        self.url = f"postgresql://queuescope:{PASSWORD}@127.0.0.1:{self.port}/postgres"
        self.databases = Databases(self.url)
        self._data = self.folder / "data"
        password_file = self.folder / "password"
        password_file.write_text(PASSWORD)
        self.popen_options |= hand_to_server(self.folder, password_file)
        # SCRAM would cost each connection thousands of hashes.
        options = ["--username=queuescope", "--auth=md5", "--encoding=UTF8", "--locale=C", "--no-sync"]
        subprocess.run(
            [_programs() / "initdb", *options, f"--pwfile={password_file}", self._data],
            check=True,
            stdout=subprocess.DEVNULL,
            **self.popen_options,
        )
        defaults = {
            "port": self.port,
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": "",
            "fsync": "off",
            "max_connections": 400,
        }
        self.command = [_programs() / "postgres", "-D", self._data]
        self.command += [f"--{name}={value}" for name, value in (defaults | config).items()]

    def is_ready(self):
        lines = (self._data / "postmaster.pid").read_text().split()
        return lines[:1] == [str(self.pid)] and lines[-1] == "ready"


@functools.cache
def _programs():
    if folder := os.environ.get("TEST_POSTGRES_BIN"):
        return Path(folder)
    servers = installed_servers()
    assert servers, "PostgreSQL is not installed. Run `make test`, or set TEST_POSTGRES_BIN."
    return servers[max(servers)]
