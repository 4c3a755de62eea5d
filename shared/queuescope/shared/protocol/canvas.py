"""What a message says of its workflow: its group, and the steps that Celery is to send after it.

The steps' arguments are never read. A producer can hide a task's arguments only in its own message's headers.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from queuescope.shared.protocol.messages import UNREADABLE, decode_envelope_body, label, task_fields

LARGEST_BODY_BYTES = 4 * 1024 * 1024
_MOST_STEPS = 200

StepKind = Literal["task", "group", "callback"]


class Step(NamedTuple):
    """One task, or those of one name in a group."""

    task_name: str
    kind: StepKind
    tasks: int
    # Of the first of them. Celery gives some steps an id only as it sends them.
    task_id: str | None
    # Only if the signature names it.
    queue: str | None


@dataclass(frozen=True, slots=True)
class Outline:
    task_id: str
    task_name: str
    root_id: str
    parent_id: str | None
    group_id: str | None
    # The id of the chord's callback, or of the last step of a callback that is a chain.
    chord_id: str | None
    # In order. None when the body cannot be read, as with pickle.
    steps: tuple[Step, ...] | None

    def mentions(self, wanted: str) -> bool:
        ids = (self.task_id, self.root_id, self.group_id, self.chord_id)
        return wanted in ids or any(step.task_id == wanted for step in self.steps or ())


def read_outline(envelope: Any) -> Outline | None:
    """None when it is not a readable Celery task."""
    try:
        fields = task_fields(envelope)
        task_id, task_name = label(fields["id"]), label(fields["task"])
        root_id, parent_id, group_id = (_id(fields.get(name)) for name in ("root_id", "parent_id", "group"))
    except UNREADABLE:
        return None
    chord_id = steps = None
    with suppress(*UNREADABLE):
        body = decode_envelope_body(envelope, LARGEST_BODY_BYTES)
        links = body if isinstance(body, dict) else body[2]
        chain, chord = links.get("chain") or (), links.get("chord")
        # A chain is kept last step first. In a group, only that step knows of the group and the chord.
        if chain and (last := _options(chain[0])).get("group_id"):
            group_id, chord = group_id or _id(last["group_id"]), chord or last.get("chord")
        following = [
            step for each in (*(links.get("callbacks") or ()), *chain[::-1]) for step in _steps(each)
        ]
        if chord:
            chord_id = _id(_options(chord).get("task_id"))
            following += _callback(chord)
        steps = tuple(following[:_MOST_STEPS])
    parent_id = None if parent_id == task_id else parent_id
    return Outline(task_id, task_name, root_id or task_id, parent_id, group_id, chord_id, steps)


def _id(value: object) -> str | None:
    return label(value) if value else None


def _options(signature: Any) -> Any:
    return signature.get("options") or {}


def _steps(signature: Any) -> Iterator[Step]:
    options, parts = _options(signature), signature.get("kwargs")
    match signature.get("subtask_type"):
        case "chain":
            for each in parts["tasks"]:
                yield from _steps(each)
        case "group":
            yield from _members(parts["tasks"])
        case "chord":
            yield from _members(parts["header"])
            if parts.get("body"):
                yield from _callback(parts["body"])
        case _:
            queue = options.get("queue")
            queue = label(queue) if isinstance(queue, str) else None
            yield Step(label(signature["task"]), "task", 1, _id(options.get("task_id")), queue)
    linked = options.get("link") or ()
    for each in [linked] if isinstance(linked, dict) else linked:
        yield from _steps(each)


def _members(signatures: Any) -> Iterator[Step]:
    first: dict[str, Step] = {}
    tasks: Counter[str] = Counter()
    for each in [signatures] if isinstance(signatures, dict) else signatures:
        for step in _steps(each):
            first.setdefault(step.task_name, step)
            tasks[step.task_name] += step.tasks
    return (step._replace(kind="group", tasks=tasks[name]) for name, step in first.items())


def _callback(signature: Any) -> Iterator[Step]:
    for index, step in enumerate(_steps(signature)):
        yield step._replace(kind="callback") if not index and step.kind == "task" else step
