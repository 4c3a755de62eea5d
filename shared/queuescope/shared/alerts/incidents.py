"""The changes to incidents and channels that both the API and the sampler make."""

from collections.abc import Mapping

from queuescope.shared.alerts.sending import Outcome
from queuescope.shared.base.database import Connection, Database
from queuescope.shared.base.resources import load_queries

_queries = load_queries(__file__, "incidents")


async def read_open_incidents(connection: Connection, rule_id: int) -> dict[str, int]:
    """Ids by subject."""
    return {row["subject"]: row["id"] for row in await connection.fetch(_queries["list_open"], rule_id)}


async def resolve_incidents(connection: Connection, reasons: Mapping[int, str]) -> None:
    """Also queues a notification for each channel that was told of the opening."""
    if reasons:
        await connection.execute(_queries["resolve"], list(reasons), list(reasons.values()))


async def note_attempt(store: Connection | Database, channel_id: int, outcome: Outcome) -> None:
    await store.execute(_queries["note_attempt"], channel_id, outcome.error)
