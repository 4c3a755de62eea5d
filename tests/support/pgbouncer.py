import os
import shutil
import socket
from urllib.parse import urlsplit

from queuescope.cli.postgres_programs import hand_to_server
from tests.support.ports import free_port
from tests.support.process import Process


class PgBouncer(Process):
    """Stands in front of a database. `urls` has one URL for each pool mode."""

    def __init__(self, database_url):
        super().__init__(cwd="/")
        target, self.port = urlsplit(database_url), free_port()
        server = f"host={target.hostname} port={target.port} dbname={target.path[1:]}"
        login = f"user={target.username} password={target.password}"
        modes = ("session", "transaction", "statement")
        self.urls = {mode: f"postgresql://anyone@127.0.0.1:{self.port}/{mode}" for mode in modes}
        lines = ["[databases]", *(f"{mode} = {server} {login} pool_mode={mode}" for mode in modes)]
        lines += ["[pgbouncer]", "listen_addr = 127.0.0.1", f"listen_port = {self.port}"]
        path = self.folder / "pgbouncer.ini"
        path.write_text("\n".join([*lines, "unix_socket_dir =", "auth_type = any", ""]))
        self.popen_options |= hand_to_server(self.folder, path)
        program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
        assert program, "PgBouncer is not installed. Run `make test`."
        self.command = [program, path]

    def is_ready(self):
        socket.create_connection(("127.0.0.1", self.port)).close()
        return True
