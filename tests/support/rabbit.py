import base64
import http.client
import json
import os
import shutil
import socket
import uuid
from pathlib import Path

from tests.support.ports import free_port
from tests.support.process import Process, clean_environment

USER, PASSWORD = "queuescope", "rabbit-s3cret"
_LIGHT_ERLANG = "+S 2:2 +SDcpu 1:1 +SDio 2 +sbwt none +sbwtdcpu none +sbwtdio none -start_epmd false"


class RabbitNode:
    """A running RabbitMQ, seen from outside."""

    def __init__(self, port, management_port):
        self.port, self.management_port = port, management_port
        self.url = f"amqp://{USER}:{PASSWORD}@127.0.0.1:{port}//"
        self.management_url = f"http://{USER}:{PASSWORD}@127.0.0.1:{management_port}"

    def manage(self, method, path, body=None):
        """Calls the management API, as in `manage("GET", "/api/overview")`."""
        connection = http.client.HTTPConnection("127.0.0.1", self.management_port, timeout=60)
        headers = {
            "Authorization": "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode(),
            "Content-Type": "application/json",
        }
        try:
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            response = connection.getresponse()
            text = response.read()
        finally:
            connection.close()
        assert response.status < 300, f"{method} {path} gave {response.status}: {text}"
        return json.loads(text) if text else None

    def create_vhost(self):
        """Returns its AMQP URL."""
        name = f"test-{uuid.uuid4().hex}"
        self.manage("PUT", f"/api/vhosts/{name}", {})
        self.manage(
            "PUT", f"/api/permissions/{name}/{USER}", {"configure": ".*", "write": ".*", "read": ".*"}
        )
        return self.url.removesuffix("/") + name

    def delete_vhost(self, url):
        self.manage("DELETE", f"/api/vhosts/{url.rpartition('/')[2]}")


class RabbitServer(Process, RabbitNode):
    """`config` holds lines of rabbitmq.conf. A start costs several CPU-seconds."""

    def __init__(self, config=()):
        Process.__init__(self, [_program()])
        RabbitNode.__init__(self, free_port(), free_port())
        lines = [
            f"listeners.tcp.1 = 127.0.0.1:{self.port}",
            "management.tcp.ip = 127.0.0.1",
            f"management.tcp.port = {self.management_port}",
            f"default_user = {USER}",
            f"default_pass = {PASSWORD}",
            "collect_statistics_interval = 500",
            "distribution.listener.interface = 127.0.0.1",
        ]
        (self.folder / "rabbitmq.conf").write_text("\n".join([*lines, *config, ""]))
        (self.folder / "plugins").write_text("[rabbitmq_management].")
        environment = clean_environment(
            HOME=self.folder,
            # conda-forge keeps Erlang in the same prefix as RabbitMQ.
            PATH=f"{self.command[0].parent}{os.pathsep}{os.environ['PATH']}",
            ERL_EPMD_PORT=free_port(),
            ERL_EPMD_ADDRESS="127.0.0.1",
            RABBITMQ_NODENAME=f"test{self.port}@localhost",
            RABBITMQ_DIST_PORT=free_port(),
            RABBITMQ_CONF_ENV_FILE=self.folder / "none",
            RABBITMQ_ADVANCED_CONFIG_FILE=self.folder / "none.config",
            RABBITMQ_CONFIG_FILE=self.folder / "rabbitmq.conf",
            RABBITMQ_ENABLED_PLUGINS_FILE=self.folder / "plugins",
            RABBITMQ_MNESIA_BASE=self.folder / "data",
            RABBITMQ_LOG_BASE=self.folder,
            RABBITMQ_LOGS="-",
            RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=_LIGHT_ERLANG,
        )
        self.popen_options |= {"env": environment, "cwd": self.folder}
        # Left to Erlang, the port mapper would be a daemon that stays behind.
        self.cleanup.enter_context(Process(["epmd"], env=environment))

    def is_ready(self):
        socket.create_connection(("127.0.0.1", self.port)).close()
        return self.manage("GET", "/api/vhosts")


def _program():
    # Debian's wrapper on PATH would switch to the system's account and folders.
    debian = shutil.which("/usr/lib/rabbitmq/bin/rabbitmq-server")
    found = os.environ.get("TEST_RABBITMQ_SERVER") or debian or shutil.which("rabbitmq-server")
    assert found, "RabbitMQ is not installed. Run `make test`, or set TEST_RABBITMQ_SERVER."
    return Path(found)
