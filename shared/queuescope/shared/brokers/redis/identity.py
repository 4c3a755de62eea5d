"""The identity capability on Redis: the mark and the presence are keys that expire."""

from redis.exceptions import ResponseError

from queuescope.shared.base.settings import Settings
from queuescope.shared.brokers.ports.identity import (
    MARK_PREFIX,
    PRESENCE_LAPSE_SECONDS,
    BrokerIdentity,
    BufferState,
    Place,
    Server,
    server_addresses,
)
from queuescope.shared.brokers.redis.keys import RedisKeys

_MARK_SECONDS = 90 * 86_400
_PRESENCE_SECONDS = PRESENCE_LAPSE_SECONDS // 2


class RedisIdentity(BrokerIdentity):
    def __init__(self, keys: RedisKeys, settings: Settings) -> None:
        self._link = link = keys.link
        self._prefix = keys.layout.global_keyprefix
        self._buffer_is_elsewhere = bool(settings.bus_url)
        space = f"Redis database {link.db}" + (f", key prefix {self._prefix!r}" if self._prefix else "")
        if link.address.transport == "sentinel":
            master = settings.broker_transport_options["master_name"]
            servers = [f"{each}/{master}" for each in server_addresses(link.address.endpoints, 26379)]
        else:
            servers = server_addresses(link.address.endpoints, 6379)
        super().__init__(Place(space=space, servers=servers))

    async def server(self) -> Server | None:
        async with self._link.attempt() as client:
            try:
                info = await client.info()
            except ResponseError:
                return None  # some hosts and proxies withhold INFO
        if not info.get("run_id") or "uptime_in_seconds" not in info:
            return None
        # A promoted replica keeps its old master's replication id as its second. Zeros mean none.
        names = (info.get(field) for field in ("run_id", "master_replid", "master_replid2"))
        return Server(tuple(str(name) for name in names if name), info["uptime_in_seconds"])

    async def is_marked(self, installation: str) -> bool:
        return await self._exists(self._mark(installation))

    async def is_present(self, installation: str) -> bool:
        return await self._exists(self._presence(installation))

    async def arrive(self, installation: str) -> None:
        async with self._link.attempt() as client:
            await client.set(self._mark(installation), 1, ex=_MARK_SECONDS)
            await client.set(self._presence(installation), 1, ex=_PRESENCE_SECONDS)

    async def stay(self, installation: str) -> bool:
        async with self._link.attempt() as client:
            return bool(await client.expire(self._presence(installation), _PRESENCE_SECONDS))

    async def leave(self, installation: str) -> None:
        async with self._link.attempt() as client:
            await client.delete(self._presence(installation))

    async def unmark(self, installation: str) -> None:
        async with self._link.attempt() as client:
            await client.delete(self._mark(installation), self._presence(installation))

    async def first_buffer(self, name: str) -> BufferState:
        if self._buffer_is_elsewhere:
            return "unknown"
        if await self._exists(f"{self._prefix}{name}.lease"):
            return "read"
        return "idle" if await self._exists(self._prefix + name) else "missing"

    async def _exists(self, key: str) -> bool:
        async with self._link.attempt() as client:
            return bool(await client.exists(key))

    def _mark(self, installation: str) -> str:
        return self._prefix + MARK_PREFIX + installation

    def _presence(self, installation: str) -> str:
        return f"{self._mark(installation)}.running"
