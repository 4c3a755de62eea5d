"""Times as PostgreSQL holds them. Making and encoding datetimes would cost a tenth of ingest's CPU."""

import struct

import asyncpg

_START_OF_2000 = 946_684_800
_MICROSECONDS = struct.Struct(">q")

Stamp = int


def stamp(epoch_seconds: float) -> Stamp:
    return round((epoch_seconds - _START_OF_2000) * 1e6)


async def use_stamps(connection: "asyncpg.Connection[asyncpg.Record]") -> None:
    await connection.set_type_codec(
        "timestamptz",
        schema="pg_catalog",
        format="binary",
        encoder=_MICROSECONDS.pack,
        decoder=lambda data: _MICROSECONDS.unpack(data)[0],
    )
