"""What each worker said to a command."""

import re
from collections.abc import Collection
from typing import Any

from pydantic import BaseModel, Field

from queuescope.shared.base.masking import displayable
from queuescope.shared.brokers.ports.control import Command, Control
from queuescope.shared.protocol.messages import label

_REGISTERED = re.compile(r"(.*?)(?: \[rate_limit=(\S+)\])?", re.DOTALL)


class Answer(BaseModel):
    worker: str
    done: bool | None = Field(description="Null when it did not answer, and may still carry the command out.")
    message: str

    @classmethod
    def of(cls, worker: str, reply: Any) -> "Answer":
        if not isinstance(reply, dict):
            return cls(worker=worker, done=None, message="It did not answer.")
        words = displayable(str(reply.get("error") or reply.get("ok")), 300)
        return cls(worker=worker, done="error" not in reply, message=words)


async def ask_registered(control: Control, names: Collection[str]) -> dict[str, dict[str, str | None]]:
    """For each worker that answers, its tasks and their rate limits."""
    replies = await control.ask(Command("registered", {"taskinfoitems": ["rate_limit"]}, names))
    return {
        name: {
            label(found[1]): None if found[2] == "0" else found[2]
            for line in lines
            if (found := _REGISTERED.fullmatch(str(line)))
        }
        for name, lines in replies.by_worker.items()
        if isinstance(lines, list)
    }
