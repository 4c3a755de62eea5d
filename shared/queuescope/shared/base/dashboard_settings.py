"""The settings that tell installations apart, and link them to other tools."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from queuescope.shared.base.setting_types import JsonText, WebAddress

PLACEHOLDER = re.compile(r"\{(\w+)\}")
_RUN_FIELDS = ("task_id", "root_id", "task_name", "queue", "worker", "from", "to", "from_ms", "to_ms")


def _as_template(typed: str) -> str:
    if not typed.lower().startswith(("https://", "http://")):
        raise ValueError("each link must start with https:// or http://")
    if unknown := set(PLACEHOLDER.findall(typed)) - set(_RUN_FIELDS):
        raise ValueError(f"{{{min(unknown)}}} is none of {', '.join(_RUN_FIELDS)}")
    return typed


class DashboardSettings(BaseModel):
    environment: Annotated[str, Field(max_length=40)] | None = None
    environment_color: Annotated[
        Literal["red", "orange", "green", "blue", "purple"] | None,
        BeforeValidator(lambda name: name and str(name).lower()),
    ] = None
    siblings: Annotated[dict[str, WebAddress], JsonText] = {}
    run_links: Annotated[dict[str, Annotated[str, AfterValidator(_as_template)]], JsonText] = {}

    @property
    def color(self) -> str:
        return self.environment_color or (
            "red" if (self.environment or "").lower().startswith("prod") else "blue"
        )
