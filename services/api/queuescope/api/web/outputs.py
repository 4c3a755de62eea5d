"""What routes answer. Any pydantic model or dataclass will do; `Output` can also choose its status."""

from typing import ClassVar

from pydantic import BaseModel, ConfigDict


class Output(BaseModel):
    model_config = ConfigDict(json_schema_serialization_defaults_required=True)

    # Every status that `http_status` can return, for the API reference.
    statuses: ClassVar[tuple[int, ...]] = (200,)

    def http_status(self) -> int:
        return self.statuses[0]
