"""How figures and times read on a page."""

import json
from collections import Counter
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import Any

from markupsafe import Markup

from queuescope.shared.base.clock import now
from queuescope.shared.base.wording import counted, duration

_UNKNOWN = Markup('<span class="no-figure">unknown</span>')
_UNKNOWN_BECAUSE = Markup('<span class="no-figure" title="{}">unknown</span>')
_ZERO = Markup('<span class="zero">0</span>')
_MOMENT = Markup('<time datetime="{}">{}</time>')
_TIME = Markup('<time datetime="{}" title="{}">{}</time>')


def number(value: float) -> str:
    return f"{value:,.0f}"


def count(value: int) -> str:
    """Zeros are faint, so that the eye finds the rest."""
    return number(value) if value else _ZERO


def rough(seconds: float) -> str:
    """In one unit, for a figure that would otherwise change at every refresh."""
    return " ".join(duration(seconds).split()[:2]) if seconds >= 10 else f"{seconds:.0f} s"


def size(byte_count: float) -> str:
    for unit in ("B", "KB", "MB", "GB"):
        if byte_count < 1024:
            return f"{byte_count:.{0 if unit == 'B' or byte_count >= 100 else 1}f} {unit}"
        byte_count /= 1024
    return f"{byte_count:,.1f} TB"


def rate(per_second: float) -> str:
    if 0 < per_second < 0.1:
        return f"{per_second * 60:.1f}/min"
    return f"{per_second:,.{1 if 0 < per_second < 100 else 0}f}/s"


def percent(share: float) -> str:
    """A share that is neither none nor all never reads as either."""
    if 0 < share < 0.001:
        return "<0.1%"
    return ">99.9%" if 0.999 < share < 1 else f"{share * 100:.1f}".removesuffix(".0") + "%"


def moment(at: datetime) -> Markup:
    return _MOMENT.format(at.isoformat(), _in_utc(at))


def _in_utc(at: datetime) -> str:
    return at.astimezone(UTC).strftime("%Y-%m-%d %H:%M:%S UTC")


def ago(at: datetime) -> Markup:
    seconds = (now() - at).total_seconds()
    span = rough(abs(seconds))
    text = "just now" if abs(seconds) < 1 else f"{span} ago" if seconds > 0 else f"in {span}"
    return _TIME.format(at.isoformat(), _in_utc(at), text)


def words(name: str) -> str:
    return name.replace("_", " ").capitalize()


def plain(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def reasons_for_unknown(unknowns: Iterable[dict[str, str]]) -> list[str]:
    """The distinct reasons. A queue that is not draining already says so in its row."""
    reasons = (why for unknown in unknowns for figure, why in unknown.items() if figure != "drain_seconds")
    return list(dict.fromkeys(filter(None, reasons)))


def _or_unknown(write: Callable[[Any], str]) -> Callable[..., str]:
    def written(value: Any, reason: str | None = None) -> str:
        if value is not None:
            return write(value)
        return _UNKNOWN_BECAUSE.format(reason) if reason else _UNKNOWN

    return written


def commonest_first(names: Iterable[str]) -> list[str]:
    return [name for name, _ in Counter(names).most_common()]


# In a template, `depth|number(reason)` reads "unknown", with the reason, when `depth` is None.
FILTERS: dict[str, Callable[..., Any]] = {
    **{
        write.__name__: _or_unknown(write)
        for write in (number, count, duration, size, rate, percent, moment, ago)
    },
    "known": _or_unknown(str),
    "rough": rough,
    "counted": counted,
    "words": words,
    "plain": plain,
    "commonest_first": commonest_first,
    "reasons_for_unknown": reasons_for_unknown,
}
