"""Limits guesses at passwords, across all replicas."""

from collections.abc import Mapping

from queuescope.api.features.access.hashing import hash_secret, password_matches
from queuescope.shared.base.database import Database
from queuescope.shared.base.errors import Throttled
from queuescope.shared.base.resources import load_queries

_queries = load_queries(__file__, "sign_in_attempts")


async def guess_password(
    database: Database, failures_per_minute: Mapping[str, int], password: str, password_hash: str | None
) -> bool:
    """Counts the guess in each named bucket first, so that parallel guesses cannot outrun the count."""
    limits = {hash_secret(bucket): limit for bucket, limit in failures_per_minute.items()}
    async with database.transaction() as connection:
        # Raising undoes the counts, so refused guesses neither prolong a wait nor grow the table.
        for bucket_hash in sorted(limits):
            row = (await connection.fetch(_queries["count"], bucket_hash))[0]
            if row["attempts"] > limits[bucket_hash]:
                raise Throttled(f"Too many wrong passwords. Try again in {row['wait_seconds']} s.")
    await database.execute(_queries["prune"])
    if not await password_matches(password, password_hash):
        return False
    for bucket_hash in limits:
        await database.execute(_queries["uncount"], bucket_hash)
    return True
