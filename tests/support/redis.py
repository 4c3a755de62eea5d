import os
import socket
import subprocess
from contextlib import ExitStack
from urllib.parse import quote

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.support.ports import free_port
from tests.support.process import Process
from tests.support.waiting import block_until


def self_signed_certificate(folder, name="server"):
    """Returns the paths of a certificate for localhost, which is its own CA, and of its key."""
    certificate, key = folder / f"{name}.crt", folder / f"{name}.key"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2"
    names = ["-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost,IP:127.0.0.1"]
    subprocess.run(
        [*command.split(), *names, "-out", certificate, "-keyout", key], check=True, capture_output=True
    )
    return certificate, key


def _credentials(password):
    return f":{quote(password, safe='')}@" if password else ""


class RedisServer(Process):
    """`url` is in Celery's form. `config` holds lines of redis.conf, such as "maxmemory 5mb"."""

    def __init__(self, password=None, tls=False, unix_socket=False, config=(), sentinel=False):
        super().__init__()
        self.password = password
        self.port = free_port()
        self.socket_path = self.certificate = None
        lines = ["bind 127.0.0.1", f"dir {self.folder}"]
        if unix_socket:
            self.socket_path = self.folder / "redis.sock"
            lines += ["port 0", f"unixsocket {self.socket_path}"]
            self.url = f"redis+socket://{_credentials(password)}{self.socket_path}"
            self._address = {"unix_socket_path": str(self.socket_path)}
        else:
            self.url = f"{'rediss' if tls else 'redis'}://{_credentials(password)}127.0.0.1:{self.port}/0"
            self._address = {"host": "127.0.0.1", "port": self.port}
            lines.append("port 0" if tls else f"port {self.port}")
        if tls:
            self.certificate, key = self_signed_certificate(self.folder)
            lines += [f"tls-port {self.port}", "tls-auth-clients no"]
            lines += [f"tls-cert-file {self.certificate}", f"tls-key-file {key}"]
            self._address |= {"ssl": True, "ssl_ca_certs": str(self.certificate)}
        if password:
            lines.append(f'requirepass "{password}"')
        if not sentinel:
            lines.append('save ""')
        path = self.folder / "redis.conf"
        path.write_text("\n".join([*lines, *config, ""]))
        self.command = [os.environ.get("TEST_REDIS_SERVER", "redis-server"), path]
        self.command += ["--sentinel"] if sentinel else []

    def client(self, **options):
        """A blocking redis-py client."""
        defaults = {"password": self.password, "protocol": 2, "retry": Retry(NoBackoff(), 0)}
        client = redis.Redis(**self._address | defaults | options)
        self.cleanup.callback(client.close)
        return client

    def is_ready(self):
        if not self.socket_path:
            socket.create_connection(("127.0.0.1", self.port)).close()
        try:
            with self.client() as client:
                return client.ping()
        except redis.ConnectionError:
            return False


class RedisSentinels(ExitStack):
    """A master, a replica and sentinels. Give Celery `url` and `transport_options`."""

    master_name = "main"

    def __init__(self, count=3, password=None, sentinel_password=None):
        super().__init__()
        self._count, self._password, self._sentinel_password = count, password, sentinel_password
        self.transport_options = {"master_name": self.master_name}
        if sentinel_password:
            self.transport_options["sentinel_kwargs"] = {"password": sentinel_password}

    def __enter__(self):
        password, name = self._password, self.master_name
        common = ["repl-diskless-sync-delay 0", f'masterauth "{password or ""}"']
        self.master = self.enter_context(RedisServer(password, config=common))
        address = f"127.0.0.1 {self.master.port}"
        self.replica = self.enter_context(RedisServer(password, config=[*common, f"replicaof {address}"]))
        replica = self.replica.client()
        block_until(lambda: replica.info("replication")["master_link_status"] == "up")
        config = [
            f"sentinel monitor {name} {address} {self._count // 2 + 1}",
            f"sentinel down-after-milliseconds {name} 1000",
            f"sentinel failover-timeout {name} 3000",
            *([f'sentinel auth-pass {name} "{password}"'] if password else []),
        ]
        self.sentinels = [
            self.enter_context(RedisServer(self._sentinel_password, config=config, sentinel=True))
            for _ in range(self._count)
        ]
        self.url = ";".join(
            f"sentinel://{_credentials(password)}127.0.0.1:{sentinel.port}/0" for sentinel in self.sentinels
        )
        return self

    def fail_over(self):
        """Kills the master, and returns once every running sentinel names the replica."""
        clients = [sentinel.client() for sentinel in self.sentinels if sentinel.running]
        name = self.master_name

        def knows_everyone(client):
            state = client.sentinel_master(name)
            return state["num-slaves"] and state["num-other-sentinels"] >= len(clients) - 1

        block_until(lambda: all(map(knows_everyone, clients)))
        self.master.kill()
        block_until(lambda: all(c.sentinel_master(name)["port"] == self.replica.port for c in clients), 60)
        self.master, self.replica = self.replica, self.master
