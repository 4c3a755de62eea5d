"""The changes to incidents and channels that both the API and the sampler make."""

from collections.abc import Mapping
from typing import NamedTuple

from queuescope.shared.alerts.sending import Outcome
from queuescope.shared.base.database import Connection, Database
from queuescope.shared.base.resources import load_queries

_queries = load_queries(__file__, "incidents")


class Ending(NamedTuple):
    reason: str
    # In epoch seconds. None is now.
    at: float | None = None


async def read_open_incidents(connection: Connection, rule_id: int) -> dict[str, int]:
    """Ids by subject."""
    return {row["subject"]: row["id"] for row in await connection.fetch(_queries["list_open"], rule_id)}


async def resolve_incidents(connection: Connection, endings: Mapping[int, Ending]) -> None:
    """Also queues a notification for each of the rule's channels that was told of the opening."""
    if endings:
        await connection.execute(_queries["resolve"], list(endings), *zip(*endings.values(), strict=True))


async def note_attempt(store: Connection | Database, channel_id: int, outcome: Outcome) -> None:
    await store.execute(_queries["note_attempt"], channel_id, outcome.error, outcome.retry_after_seconds)
