"""Reads the text of a Python traceback."""

import re
from typing import NamedTuple

from queuescope.shared.base.masking import CUT_MARK

# An exception group draws a margin before each line.
_SECTION = re.compile(r"^[ |+]*(?:Exception Group )?Traceback \(most recent call last\):$", re.MULTILINE)
_FRAME = re.compile(
    r'^[ |]*File "([^"\n]*)", line (\d+), in (.*)(?:\n[ |]*    (?!File ")(\S.*))?', re.MULTILINE
)
_RAISED = re.compile(r"^(?: *\| )?(?:[\w<>]+\.)*([A-Za-z_]\w*)(?:: (.*))?$", re.MULTILINE)
_LIBRARY = re.compile(r"/(?:site|dist)-packages/|/lib(?:64)?/(?:python|pypy)\d|/Python\d+/Lib/|^<|\.pyx$")
_CELERY = re.compile(r"(?:^|/)(?:celery/(?:app|utils|worker|concurrency)|billiard|queuescope_worker)/")


class Frame(NamedTuple):
    path: str
    line: int
    function: str
    source: str

    @property
    def is_library(self) -> bool:
        return bool(_LIBRARY.search(self.path))


class Raised(NamedTuple):
    """One exception of a chain. Its frames are outermost first, and leave out Celery's own."""

    name: str
    message: str
    frames: list[Frame]


def read_chain(traceback: str) -> list[Raised]:
    """The original exception comes first."""
    sections = _SECTION.split(traceback.replace("\r\n", "\n"))
    return [raised for section in sections if (raised := _read_section(section))]


def _read_section(section: str) -> Raised | None:
    frames: list[Frame] = []
    end = 0
    for found in _FRAME.finditer(section):
        path, line, function, source = found.groups("")
        path, end = path.replace("\\", "/"), found.end()
        if not _CELERY.search(path):
            if not found[0].endswith(CUT_MARK):
                frames.append(Frame(path, int(line[:9]), function, source.strip()))
        elif function == "raise_with_context":
            # The last retry raises the exception again, which puts the way to `retry` before its own frames.
            frames.clear()
    if not end:
        return None
    raised = _RAISED.search(section, end)
    return Raised(raised[1], raised[2] or "", frames) if raised else Raised("", "", frames)
