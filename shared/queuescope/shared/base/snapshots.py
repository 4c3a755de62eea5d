"""Figures that the sampler works out once and every reader shares through the database."""

from datetime import datetime
from typing import ClassVar, Self

from pydantic import BaseModel, Field, ValidationError

from queuescope.shared.base.clock import now
from queuescope.shared.base.database import Database
from queuescope.shared.base.resources import load_queries

_queries = load_queries(__file__, "snapshots")


class Snapshot(BaseModel):
    stored_as: ClassVar[str]
    taken_at: datetime = Field(default_factory=now)

    @property
    def age_seconds(self) -> float:
        return (now() - self.taken_at).total_seconds()

    async def save(self, database: Database) -> None:
        await database.execute(
            _queries["save"], self.stored_as, self.taken_at, self.model_dump_json().encode()
        )

    @classmethod
    async def load(cls, database: Database, max_age_seconds: float = float("inf")) -> Self | None:
        """None when there is none that fresh. The result is shared, so leave it unchanged."""
        parsed = _parsed.get(cls)
        row = await database.fetchrow(_queries["load"], cls.stored_as, parsed and parsed.taken_at)
        if row is None:
            return None
        if row["body"] is not None:
            try:
                parsed = _parsed[cls] = cls.model_validate_json(row["body"])
            except ValidationError:
                return None  # from a sampler of another version; ours will replace it
        assert isinstance(parsed, cls)
        return parsed if parsed.age_seconds <= max_age_seconds else None


_parsed: dict[type[Snapshot], Snapshot] = {}
