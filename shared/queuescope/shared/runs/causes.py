"""Why an attempt failed, as a key that is the same for every run that the same bug stops."""

import functools
import hashlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from queuescope.shared.base.masking import cut
from queuescope.shared.protocol.events import FAILED, RETRIED
from queuescope.shared.runs.attempts import Attempt
from queuescope.shared.runs.errors import exception_type
from queuescope.shared.runs.progress import error_of
from queuescope.shared.runs.steps import AT, KIND, Error
from queuescope.shared.runs.tracebacks import Frame, Raised, read_chain
from queuescope.shared.runs.wordings import message_in, wording_of

_SHOWN_CHARACTERS = 500
# These strike wherever the task happens to be.
_ANYWHERE = ("SoftTimeLimitExceeded", "TimeLimitExceeded", "WorkerLostError", "MemoryError")
_RETRY = "Retry"
_UNTOLD = ("", "UnpickleableExceptionWrapper")


class Cause(NamedTuple):
    """Keys are stored, so a change in how they are made starts new groups."""

    key: int
    # Shared by the causes that differ only in the words of their message, and not in how many there are.
    family: int
    task_name: str
    exception_type: str
    message: str
    location: str


class Occurrence(NamedTuple):
    cause: Cause
    at: float
    is_retried: bool


def id_of(key: int) -> str:
    return f"{key:015x}"


@functools.lru_cache(256)
def cause_of(task_name: str, exception: str, traceback: str) -> Cause:
    whole = read_chain(traceback)
    # A retry is an exception too, raised while the real one is handled.
    chain = [each for each in whole if each.name != _RETRY] or whole
    name, message = _name_and_message(exception, chain)
    frames = [] if name in _ANYWHERE else _own_frames(chain, name)
    origin = chain[0].name if frames and chain[0].name != chain[-1].name else ""
    # Directories change with a release, and line numbers with any edit above.
    stack = {f"{each.path.rpartition('/')[2]} {each.function} {each.source}" for each in frames}
    place = (task_name, name, origin, *sorted(stack))
    words = [] if name in (_RETRY, "RecursionError") else wording_of(message, name)
    return Cause(
        _key(*place, "", *words),
        _key(*place, str(len(words))),
        task_name,
        name,
        cut(message, _SHOWN_CHARACTERS),
        _location(frames),
    )


def _name_and_message(exception: str, chain: list[Raised]) -> tuple[str, str]:
    name = exception_type(exception)
    message = "" if exception == "None" else message_in(exception, name)
    if chain and chain[-1].name:
        last = chain[-1]
        # Some classes have a `repr` that lacks their name, or their message.
        if name in _UNTOLD or (name != last.name and not exception.startswith(f"{name}(")):
            return last.name, last.message if name or not message else exception
        if not message and name == last.name:
            return name, last.message
    return name, message


def _own_frames(chain: list[Raised], name: str) -> list[Frame]:
    """The user's code, ending where the original exception left it. That code may be an installed package."""
    frames = [frame for raised in reversed(chain) for frame in raised.frames]
    frames = [each for each in frames if not each.is_library] or frames
    if name == "RecursionError":
        return frames[:1]
    return frames


def _location(frames: list[Frame]) -> str:
    if not frames:
        return ""
    path, line, function, _ = frames[-1]
    return cut(f"{'/'.join(path.lstrip('/').split('/')[-2:])}:{line} in {function}", _SHOWN_CHARACTERS)


def _key(*parts: str) -> int:
    return int.from_bytes(hashlib.blake2b("\0".join(parts).encode(), digest_size=8).digest()) >> 4


def occurrences_of(
    task_name: str, attempts: Sequence[Attempt], errors: Sequence[Error]
) -> Iterator[Occurrence]:
    """One for each retry, and one for each failed attempt, however often Celery reported that."""
    retried_at = {step[AT] for attempt in attempts for step in attempt.steps if step[KIND] == RETRIED}
    for at, exception, traceback in errors:
        if at in retried_at:
            yield Occurrence(cause_of(task_name, exception, traceback), at, True)
    for attempt in attempts:
        if any(step[KIND] == FAILED for step in attempt.steps) and (error := error_of(attempt, errors)):
            yield Occurrence(cause_of(task_name, *error[1:]), error[AT], False)


def keys_of(task_name: str, errors: Sequence[Error]) -> list[int]:
    causes = [cause_of(task_name, exception, traceback) for _, exception, traceback in errors]
    return sorted({key for cause in causes for key in (cause.key, cause.family)})
