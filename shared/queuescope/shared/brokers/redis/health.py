"""The parts of Redis's INFO that the health shows."""

from typing import Any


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
