"""The record of who changed what."""

from collections.abc import Mapping
from typing import Any

from pydantic_core import to_jsonable_python

from queuescope.shared.base.database import Connection, Database
from queuescope.shared.base.masking import storable
from queuescope.shared.base.resources import load_queries

AUDIT_QUERIES = load_queries(__file__, "audit")


async def record_audit(
    store: Connection | Database,
    username: str,
    action: str,
    target: str,
    details: Mapping[str, Any] | None = None,
) -> None:
    """Given a connection in a transaction, the row commits with the change that it describes."""
    await store.execute(
        AUDIT_QUERIES["record"], storable(username), action, storable(target), _storable_json(details or {})
    )


def _storable_json(value: Any) -> Any:
    if isinstance(value, str):
        return storable(str(value))
    if isinstance(value, Mapping):
        return {storable(str(key)): _storable_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set):
        return [_storable_json(item) for item in value]
    return to_jsonable_python(value)
