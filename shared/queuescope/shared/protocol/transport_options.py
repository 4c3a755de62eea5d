"""The transport options that Queuescope takes over from workers, with kombu's defaults."""

from typing import Any

# The other options either hold secrets or decide how to reach workers in the first place.
ADOPTED_OPTIONS: dict[str, Any] = {
    "sep": "\x06\x16",
    "priority_steps": [0, 3, 6, 9],
    "visibility_timeout": 3600,
    "unacked_key": "unacked",
    "unacked_index_key": "unacked_index",
}
