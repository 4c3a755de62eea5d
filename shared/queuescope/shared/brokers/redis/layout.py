"""Where kombu keeps things in Redis, given its transport options."""

import re
from bisect import bisect
from collections.abc import Collection, Mapping
from typing import Any

from kombu.transport.redis import Channel
from pydantic import BaseModel, Field, ValidationError

from queuescope.shared.base.errors import InvalidInput
from queuescope.shared.protocol.transport_options import ADOPTED_OPTIONS

ALL_STEPS = range(10)


class RedisLayout(BaseModel):
    global_keyprefix: str = ""
    sep: str = Field(ADOPTED_OPTIONS["sep"], min_length=1)
    priority_steps: list[int] = Field(ADOPTED_OPTIONS["priority_steps"], min_length=1)
    visibility_timeout: float = ADOPTED_OPTIONS["visibility_timeout"]
    unacked_key: str = ADOPTED_OPTIONS["unacked_key"]
    unacked_index_key: str = ADOPTED_OPTIONS["unacked_index_key"]
    fanout_prefix: bool | str = True
    fanout_patterns: bool = True

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> "RedisLayout":
        try:
            return cls.model_validate({name: value for name, value in options.items() if value is not None})
        except ValidationError as error:
            problem = error.errors()[0]
            raise InvalidInput(
                f"The transport option {problem['loc'][0]} is invalid: {problem['msg']}."
            ) from None

    def knows(self, option: str) -> bool:
        """False while the value is only kombu's default, which neither the settings nor a worker confirmed."""
        return option in self.model_fields_set

    def key(self, name: str) -> str:
        return self.global_keyprefix + name

    def list_key(self, queue: str, step: int, sep: str | None = None) -> str:
        return self.key(f"{queue}{sep or self.sep}{step}" if step else queue)

    def step_for(self, priority: int) -> int:
        return self.priority_steps[bisect(self.priority_steps, priority) - 1]

    def binding_key(self, exchange: str) -> str:
        return self.key(Channel.keyprefix_queue % exchange)

    def fanout_channels(self, exchange: str, db: int, *, sentinel: bool) -> list[str]:
        prefix = Channel.keyprefix_fanout if self.fanout_prefix is True else self.fanout_prefix or ""
        # Before 5.4, kombu's Sentinel transport left "{db}" unfilled.
        prefixes = [prefix.format(db=db), prefix] if sentinel else [prefix.format(db=db)]
        return [self.key(each + exchange) for each in dict.fromkeys(prefixes)]


def escape_glob(text: str) -> str:
    return re.sub(r"([*?\[\]\\])", r"\\\1", text)


def split_binding(member: str, seps: Collection[str]) -> tuple[str, list[str]] | None:
    """The separator of a binding, and its routing key, pattern and queue."""
    # Control queues have no key or pattern, and Celery's automatic queues are their own key.
    guess = re.fullmatch(r"(.*?)([\W_]{1,4}?)\2(?:\1|(?<![^\W_]).*\.pidbox)", member, re.DOTALL)
    for sep in (*([guess[2]] if guess else ()), *seps):
        if len(parts := member.split(sep)) == 3:
            return sep, parts
        if guess and guess[2] == sep:
            return sep, [guess[1], "", member[guess.end(2) + len(sep) :]]
    return None
