"""What a search text matches, in runs and in waiting messages alike.

A number matches only that whole number. A task id matches only whole, or by its first 8 characters or more.
Other text matches any part of a name or a value. Letter case never matters.
"""

import re

SHORTEST_ID_PREFIX = 8

Span = tuple[int, int]

_NUMBER = re.compile(r"[0-9]+(?:\.[0-9]+)?")
# Letters may lead, as in INV1472. Digits inside a UUID, a hash or a longer decimal are no number of their own,
# and neither are those that Celery has cut short.
_UUID_OR_NUMBER = re.compile(
    r"(?<![a-zA-Z0-9])(?:[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){2}-[0-9a-fA-F-]*+"
    r"|[a-zA-Z]*+([0-9]++(?:\.[0-9]++)*+)(?![a-zA-Z0-9]|\.\.\.))"
)


def whole_numbers(text: str) -> list[str]:
    """As they are written, in order and with repeats. A number search matches exactly when it is among them."""
    return [number for number in _UUID_OR_NUMBER.findall(text) if number]


def normalized(text: str) -> str:
    """The form in which texts are compared. Celery writes O'Brien with a backslash."""
    return text.lower().replace("\\'", "'")


class Search:
    def __init__(self, q: str) -> None:
        self.text = normalized(q.strip())
        self.is_number = bool(_NUMBER.fullmatch(self.text))
        self.may_be_id_prefix = len(self.text) >= SHORTEST_ID_PREFIX

    def matches_id(self, task_id: str) -> bool:
        task_id = task_id.lower()
        return task_id.startswith(self.text) if self.may_be_id_prefix else task_id == self.text

    def matches(self, text: str) -> bool:
        """For a task's name, its arguments, and any other text but its id."""
        if self.is_number:
            return self.text in text and self.text in whole_numbers(text)
        return self.text in normalized(text)

    def id_spans(self, task_id: str) -> list[Span]:
        return [(0, len(self.text))] if self.matches_id(task_id) else []

    def spans(self, text: str) -> list[Span]:
        """Where `matches` finds it."""
        if self.is_number:
            return [found.span(1) for found in _UUID_OR_NUMBER.finditer(text) if found[1] == self.text]
        pattern = r"\\?'".join(map(re.escape, self.text.split("'")))
        return [found.span() for found in re.finditer(pattern, text, re.IGNORECASE) if found[0]]
