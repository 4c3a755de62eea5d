"""One PostgreSQL and one RabbitMQ for a whole run, started by pytest's main process on first use."""

import os
import socketserver
import threading
from contextlib import ExitStack, contextmanager
from xmlrpc.client import ServerProxy
from xmlrpc.server import SimpleXMLRPCServer

from tests.support.postgres import Databases, PostgresServer
from tests.support.rabbit import RabbitNode, RabbitServer

_ADDRESS_VARIABLE = "TEST_SHARED_SERVERS"


class _Host(socketserver.ThreadingMixIn, SimpleXMLRPCServer):
    daemon_threads = True


def _once(start):
    lock, started = threading.Lock(), []

    def get():
        with lock:
            if not started:
                started.append(start())
            return started[0]

    return get


@contextmanager
def hosting_shared_servers():
    with ExitStack() as servers, _Host(("127.0.0.1", 0), logRequests=False) as host:

        def start_postgres():
            server = servers.enter_context(PostgresServer())
            server.databases.create_template()
            return server.url

        def start_rabbit():
            server = servers.enter_context(RabbitServer())
            return server.port, server.management_port

        host.register_function(_once(start_postgres), "postgres")
        host.register_function(_once(start_rabbit), "rabbit")
        os.environ[_ADDRESS_VARIABLE] = f"http://127.0.0.1:{host.server_address[1]}"
        threading.Thread(target=host.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield
        finally:
            host.shutdown()


def shared_databases():
    with ServerProxy(os.environ[_ADDRESS_VARIABLE]) as host:
        return Databases(host.postgres())


def shared_rabbit():
    with ServerProxy(os.environ[_ADDRESS_VARIABLE]) as host:
        return RabbitNode(*host.rabbit())
