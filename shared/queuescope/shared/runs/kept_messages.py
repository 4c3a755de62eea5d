"""The whole messages that the worker plugin sends. They are kept for a retry, and never served or unpickled."""

import json
from collections.abc import Collection
from typing import NamedTuple

import zstandard

from queuescope.shared.base.database import Database
from queuescope.shared.base.resources import load_queries
from queuescope.shared.protocol.composing import Envelope

_queries = load_queries(__file__, "kept_messages")
_compress = zstandard.ZstdCompressor(level=1).compress
_decompress = zstandard.ZstdDecompressor().decompress


class KeptMessage(NamedTuple):
    task_id: str
    sent_at: float
    retries: int
    size_bytes: int
    may_be_in_chord: bool
    queue: str | None
    message: bytes | None


def pack_message(envelope: Envelope) -> bytes:
    # The standard module, unlike orjson, keeps huge integers and NaN in a header.
    return _compress(json.dumps(envelope).encode())


async def keep_messages(database: Database, messages: Collection[KeptMessage]) -> None:
    latest = {each.task_id: each for each in sorted(messages, key=lambda each: each[:2])}
    await database.execute(_queries["keep"], *zip(*latest.values(), strict=True))


async def read_messages(database: Database, task_ids: Collection[str]) -> dict[str, Envelope]:
    rows = await database.fetch(_queries["read"], list(task_ids))
    return {task_id: json.loads(_decompress(packed)) for task_id, packed in rows}


async def drop_needless_messages(database: Database, *, store_args: bool) -> None:
    """Looks only at the messages whose runs were last seen unfinished, so it can run every few seconds."""
    await database.execute(_queries["settle_open" if store_args else "drop_all"])
