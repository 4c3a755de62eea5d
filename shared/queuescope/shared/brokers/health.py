"""What a broker says about itself, and the warnings that follow from it."""

from typing import Any

from pydantic import BaseModel


class BrokerHealth(BaseModel):
    transport: str
    url: str
    reachable: bool
    latency_ms: float | None = None
    error: str | None = None
    details: dict[str, Any] = {}
    warnings: list[str] = []


def redis_details(info: dict[str, Any]) -> dict[str, Any]:
    def flag(name: str) -> bool | None:
        return bool(info[name]) if name in info else None

    return {
        "server": {
            "product": "Valkey" if "valkey_version" in info else "Redis",
            "version": str(info.get("valkey_version") or info.get("redis_version")),
            "uptime_seconds": info.get("uptime_in_seconds"),
        },
        "memory": {
            "used_bytes": info.get("used_memory"),
            "limit_bytes": info.get("maxmemory"),
            "policy": info.get("maxmemory_policy"),
            "evicted_keys": info.get("evicted_keys"),
        },
        "clients": {
            "connected": info.get("connected_clients"),
            "blocked": info.get("blocked_clients"),
            "rejected": info.get("rejected_connections"),
        },
        "persistence": {
            "rdb_last_save_status": info.get("rdb_last_bgsave_status"),
            "rdb_changes_since_last_save": info.get("rdb_changes_since_last_save"),
            "aof_enabled": flag("aof_enabled"),
            "aof_last_write_status": info.get("aof_last_write_status"),
        },
    }


def eviction_warnings(memory: dict[str, Any]) -> list[str]:
    warnings = []
    policy = memory["policy"]
    if policy not in (None, "noeviction"):
        at_risk = (
            "any key can be evicted, including a whole queue with all its tasks"
            if policy.startswith("allkeys")
            else "keys with an expiry can be evicted, such as task results and chord counters; "
            "queues have none unless they are declared with x-expires"
        )
        unset = "" if memory["limit_bytes"] else " Nothing is evicted while maxmemory is unset."
        warnings.append(f"Under maxmemory-policy {policy}, {at_risk}.{unset} Celery needs noeviction.")
    if memory["evicted_keys"]:
        warnings.append(f"Redis has evicted {memory['evicted_keys']:,} keys since it started.")
    return warnings
