"""CSV that a spreadsheet opens without running any of it."""

import csv
import io
import re
from collections.abc import Iterable

RUN_COLUMNS = (
    "task_id", "task_name", "status", "reason", "queue", "worker", "args", "kwargs", "args_shortened", "result",
    "exception_type", "exception", "retries", "first_seen_at", "started_at", "finished_at", "wait_seconds",
    "runtime_seconds", "root_id", "parent_id",
)  # fmt: skip
# Where semicolons or tabs part the cells, a spreadsheet also starts one after those, whatever the quotes say.
_BEFORE_FORMULA = re.compile(r"""(?:^|(?<=[;\t\r\n]))(?=[ "]*[=+\-@＝＋－＠])|^(?=\s)""")


def csv_lines(rows: Iterable[Iterable[object]]) -> str:
    lines = io.StringIO()
    csv.writer(lines).writerows(map(_cell, row) for row in rows)
    return lines.getvalue()


def _cell(value: object) -> object:
    return _BEFORE_FORMULA.sub("'", value) if isinstance(value, str) else value
