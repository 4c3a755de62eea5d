"""Times as PostgreSQL holds them. Making and encoding datetimes would cost a tenth of ingest's CPU."""

from typing import Final

import asyncpg

START_OF_2000: Final = 946_684_800_000_000

# Microseconds since the start of 2000.
Stamp = int


def stamp(epoch_seconds: float) -> Stamp:
    return round(epoch_seconds * 1e6) - START_OF_2000


def seconds_of(moment: Stamp) -> float:
    return (moment + START_OF_2000) / 1e6


def to_microsecond(epoch_seconds: float) -> float:
    """A time that comes back unchanged from a column."""
    return (round((epoch_seconds - 946_684_800) * 1e6) + START_OF_2000) / 1e6


async def use_stamps(connection: "asyncpg.Connection[asyncpg.Record]") -> None:
    await connection.set_builtin_type_codec(
        "timestamptz", schema="pg_catalog", codec_name="int8", format="binary"
    )
