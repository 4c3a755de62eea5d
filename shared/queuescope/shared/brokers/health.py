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
