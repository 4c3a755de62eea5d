"""Where a retry finds a run's message, and why it leaves a run alone."""

from collections import Counter
from typing import Literal

from pydantic import BaseModel

from queuescope.shared.base.wording import counted

Source = Literal["kept_message", "result_backend", "shown_arguments"]
SkipReason = Literal[
    "unknown",
    "not_failed",
    "under_way",
    "retried_meanwhile",
    "cancelled",
    "succeeded",
    "no_message",
    "too_large",
    "only_shown",
    "sources_differ",
    "no_serializer",
    "no_queue",
    "missing_queue",
]

# What a second click meets.
NOTHING_LEFT: tuple[SkipReason, ...] = ("not_failed", "under_way", "retried_meanwhile")

SOURCE_TEXTS: dict[Source, str] = {
    "kept_message": "From the message that the worker plugin kept, with its chain and options.",
    "result_backend": "From the arguments in the result backend.",
    "shown_arguments": "From the arguments as the run shows them.",
}
SKIP_TEXTS: dict[SkipReason, str] = {
    "unknown": "No run with this id is recorded.",
    "not_failed": "It is not failed, lost or rejected.",
    "under_way": "Another retry that is still running has it.",
    "retried_meanwhile": "It has been retried, or has moved on, since this was asked.",
    "cancelled": "It was cancelled, so a worker would refuse it.",
    "succeeded": "The result backend says that it succeeded.",
    "no_message": "Its message was not kept, and nothing else holds its whole arguments. Workers that run with "
    "--include queuescope_worker keep the messages of tasks that fail, unless store_args is off.",
    "too_large": "Its message was over 1 MB, so it was not kept.",
    "only_shown": "Its message was not kept. Its shown arguments are whole, so from_shown_arguments can rebuild it.",
    "sources_differ": "The result backend holds other arguments than the run shows, as when a task changes its own.",
    "no_serializer": "Its message was not kept, and the workers do not all accept a rebuilt one. Add json to "
    "their accept_content.",
    "no_queue": "No event has named its queue. Choose a queue to send it to.",
    "missing_queue": "Its queue is no longer on the broker. Choose another queue to send it to.",
}


class SourceCount(BaseModel):
    source: Source
    count: int
    text: str


class SkipCount(BaseModel):
    reason: SkipReason
    count: int
    text: str


class Counts(BaseModel):
    by_source: Counter[Source] = Counter()
    skipped: Counter[SkipReason] = Counter()
    by_queue: Counter[str] = Counter()
    in_chords: int = 0
    # Those that were lost, and so may have done a part of their work.
    lost: int = 0
    # Those from the result backend whose text is not whole, so that nothing confirms their arguments.
    unconfirmed: int = 0

    def sources(self) -> list[SourceCount]:
        return [
            SourceCount(source=key, count=n, text=SOURCE_TEXTS[key])
            for key, n in self.by_source.most_common()
        ]

    def skips(self) -> list[SkipCount]:
        return [
            SkipCount(reason=key, count=n, text=SKIP_TEXTS[key]) for key, n in (+self.skipped).most_common()
        ]

    def warnings(self) -> list[str]:
        shown = self.by_source["shown_arguments"]
        rebuilt = shown + self.by_source["result_backend"]
        warnings = {
            f"A chord that has already failed stays failed: its callback does not run, even if its members now "
            f"succeed. That may concern {counted(self.in_chords, 'run')}.": self.in_chords,
            f"A rebuilt message loses its chain, chord, callbacks, priority and other options. That concerns "
            f"{counted(rebuilt, 'run')}.": rebuilt,
            f"The result backend holds arguments as the task left them, so a task that changes its own would "
            f"run with the changed ones. Pickled tuples become lists there, and numbers as keys become text. "
            f"Such a change could not be ruled out for "
            f"{counted(self.unconfirmed, 'run')}.": self.unconfirmed,
            "A producer can put any text in place of the shown arguments, with argsrepr or kwargsrepr. Do not "
            "rebuild from them if yours does.": shown,
            f"A lost task may have done some or all of its work. That concerns {counted(self.lost, 'run')}.": self.lost,
        }
        return [text for text, applies in warnings.items() if applies]
