"""Output for people at a terminal. Users' text is never markup, and carries no escape sequences."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

import click
import orjson
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from queuescope.shared.base import wording

# Wide enough that nothing wraps when the output goes to a pipe.
_PIPE_WIDTH = 10_000
CELL_CHARACTERS = 80


def plain(value: object) -> str:
    """Spells out control characters, such as ESC, as Python would."""
    text = str(value)
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def number(value: float | None) -> str:
    return "?" if value is None else f"{value:,}"


def duration(seconds: float | None) -> str:
    return "?" if seconds is None else wording.duration(seconds)


def moment(iso_time: str) -> str:
    """To the second. The API's times are in UTC."""
    return f"{datetime.fromisoformat(iso_time):%Y-%m-%d %H:%M:%S}"


def arguments(task: Mapping[str, Any]) -> str:
    """Those of a run or of a message."""
    return " ".join(each for each in (task["args"], task["kwargs"]) if each not in (None, "()", "[]", "{}"))


def print_lines(lines: Iterable[object], err: bool = False) -> None:
    """Leaves out those that are empty, None or false."""
    for line in filter(None, lines):
        click.echo(plain(line), err=err)


def print_json(answer: Any) -> None:
    click.echo(orjson.dumps(answer, option=orjson.OPT_INDENT_2))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A heading that starts with ">" is for a column of numbers."""
    columns = (
        Column(heading.lstrip(">"), justify="right" if heading.startswith(">") else "left", overflow="fold")
        for heading in headings
    )
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(plain(cell)) for cell in row))
    console = Console()
    (console if console.is_terminal else Console(width=_PIPE_WIDTH)).print(table)
