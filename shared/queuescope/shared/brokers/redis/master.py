"""Keeps a link's connections on one writable server.

In a failover behind a host name or a proxy, the old master keeps its clients. It goes on answering reads,
and a subscriber there hears nothing wrong.
"""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from redis import exceptions

_DEMOTED = re.compile(r"read only replica|MASTERDOWN|Link with MASTER is down|instance state changed")
_FIELDS = re.compile(rb"^(run_id|slave_read_only):(\w+)", re.MULTILINE)


def tells_of_failover(error: exceptions.RedisError) -> bool:
    return isinstance(error, exceptions.ReadOnlyError) or bool(_DEMOTED.search(str(error)))


class MasterGuard:
    def __init__(self) -> None:
        self._servers: WeakKeyDictionary[Any, bytes | None] = WeakKeyDictionary()

    @property
    def has_connections(self) -> bool:
        return any(connection.is_connected for connection in self._servers)

    async def greet(self, connection: Any) -> None:
        """Runs on each new connection, in place of the driver's greeting."""
        self._servers.pop(connection, None)
        await connection.on_connect()
        await self.examine(connection)

    async def examine(self, connection: Any) -> None:
        fields: Mapping[bytes, bytes] = {}
        # A proxy or an ACL may withhold INFO. A refused write still tells.
        with suppress(exceptions.ResponseError):
            await connection.send_command("INFO", check_health=False)
            fields = dict(_FIELDS.findall(await connection.read_response()))
        server = fields.get(b"run_id")
        if fields.get(b"slave_read_only") == b"1":
            await self._drop(lambda other: other == server)
            raise exceptions.ConnectionError("it is a read-only replica, and Celery needs the master")
        if server:
            await self._drop(lambda other: other not in (server, None))
        self._servers[connection] = server

    async def drop_all(self) -> None:
        await self._drop(lambda _: True)

    async def _drop(self, is_stale: Callable[[bytes | None], bool]) -> None:
        for connection, server in list(self._servers.items()):
            if is_stale(server):
                self._servers.pop(connection, None)
                with suppress(exceptions.RedisError, OSError):
                    await connection.disconnect(nowait=True)
