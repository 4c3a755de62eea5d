import asyncio
import signal
import stat
import sys
from pathlib import Path

import psutil
import pytest

from queuescope.cli.private_postgres import private_postgres, running_server_url
from queuescope.shared.base.database import Database
from queuescope.shared.base.errors import Conflict, InvalidInput
from tests.support.process import Process
from tests.support.waiting import block_until

HOLDER = """
import pathlib, sys, time
from queuescope.cli.private_postgres import private_postgres
with private_postgres(pathlib.Path(sys.argv[1])):
    time.sleep(600)
"""


def ask(url, query):
    async def fetch():
        async with Database(url) as database:
            return await database.fetchval(query)

    return asyncio.run(fetch())


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    """Below a folder that only its owner may enter, on a path too long for a Unix socket."""
    home = tmp_path_factory.mktemp("home")
    home.chmod(0o700)
    data_dir = home / ("long näme's " * 12) / "data"
    with private_postgres(data_dir) as server:
        ask(server.url, "CREATE TABLE kept AS SELECT 42 AS answer")
    return data_dir


def test_it_is_durable_and_private(data_dir):
    with private_postgres(data_dir) as server:
        assert ask(server.url, "SELECT answer FROM kept") == 42
        assert ask(server.url, "SHOW fsync") == "on"
        assert ask(server.url, "SHOW listen_addresses") == ""
        assert ask(server.url, "SELECT lower('É')") == "é"
        assert running_server_url(data_dir) == server.url
        for folder in (data_dir.parents[1], data_dir, ask(server.url, "SHOW unix_socket_directories")):
            assert stat.S_IMODE(Path(folder).stat().st_mode) == 0o700
    assert running_server_url(data_dir) is None


def test_a_second_user_of_the_folder_is_refused(data_dir):
    with private_postgres(data_dir) as server:
        with pytest.raises(Conflict, match="Another Queuescope"), private_postgres(data_dir):
            pass
        assert ask(server.url, "SELECT answer FROM kept") == 42


@pytest.mark.parametrize("survivor", ["nothing", "postgres"])
def test_it_is_picked_up_after_kill_9(data_dir, survivor):
    with Process([sys.executable, "-c", HOLDER, data_dir]) as holder:
        url = block_until(lambda: running_server_url(data_dir))
        ask(url, f"CREATE TABLE after_{survivor} AS SELECT 7 AS answer")
        for child in psutil.Process(holder.pid).children():
            removes_socket_folder = "rm -rf" in " ".join(child.cmdline())
            if child.name() != survivor and not removes_socket_folder:
                child.send_signal(signal.SIGKILL)
        holder.kill()
        with private_postgres(data_dir) as server:
            assert ask(server.url, f"SELECT answer FROM after_{survivor}") == 7


def test_data_of_another_major_version_is_explained(tmp_path):
    (tmp_path / "postgres").mkdir()
    (tmp_path / "postgres/PG_VERSION").write_text("9.6\n")
    with pytest.raises(Conflict, match=r"made by PostgreSQL 9\.6.*pg_upgrade"), private_postgres(tmp_path):
        pass


def test_a_data_dir_that_is_a_file_is_explained(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InvalidInput, match="--data-dir"), private_postgres(tmp_path / "file"):
        pass
