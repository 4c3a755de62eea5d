"""The base class and field types for what users send. They take it as people type it, or name the fault."""

import difflib
import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import Annotated, Any, Self

import dateutil.parser
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
)

from queuescope.shared.base.clock import now
from queuescope.shared.base.errors import InvalidField, InvalidInput
from queuescope.shared.base.masking import cut, storable

# Fits every integer column.
LARGEST_NUMBER = 2**31 - 1

_THOUSANDS = re.compile(r"\s*[1-9]\d{0,2}(,\d{3})+(\.\d+)?\s*")
_PLAINER = {
    **dict.fromkeys(("int_parsing", "int_type", "int_from_float"), "it must be a whole number"),
    **dict.fromkeys(("float_parsing", "float_type"), "it must be a number"),
    **dict.fromkeys(("bool_parsing", "bool_type"), "it must be true or false"),
    "string_type": "it must be text",
}
_PYDANTIC_SUBJECT = re.compile(r"^(?:Input|String|List|Value) should")
_DATE_ADVICE = "Write it year first, as 2024-02-01 or 2024-02-01T15:04:05Z"
_LOST_PLUS = re.compile(r"(\d{4}.*[T ]\d\d?:[\d:.,]+(?: UTC| GMT)?) (\d\d?(?::?\d\d)?)$", re.IGNORECASE)
_SPAN = (
    r"(\d{1,9}(?:\.\d+)?) ?(s|sec|second|m|min|minute|h|hr|hour|d|day|w|week)(?:(?<=[a-z]{3})s|(?<=hr)s)? ?"
)
_AGO = re.compile(rf"now|(?:now ?)?-? ?(?:{_SPAN})+(?:ago)?")
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}
_NAMED_OFFSET = re.compile(r"\b(?:UTC|GMT)(?=[+-]\d)", re.IGNORECASE)


class Input(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, hide_input_in_errors=True)

    @classmethod
    def parse(cls, values: Any) -> Self:
        """Like `model_validate`, but a fault is an InvalidInput that names the field."""
        if not isinstance(values, Mapping):
            raise InvalidInput("The body must be a JSON object.")
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise cls._explain(error) from None

    @classmethod
    def _explain(cls, error: ValidationError) -> InvalidInput:
        # A misspelt field also leaves the right one missing, and is the more useful to hear of.
        problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        field = storable(cut(".".join(map(str, problem["loc"])), 100))
        if problem["type"] == "extra_forbidden":
            close = difflib.get_close_matches(field.lower(), cls.model_fields, n=1)
            hint = f" Did you mean {close[0]}?" if close and len(problem["loc"]) == 1 else ""
            return InvalidInput(f"Unknown field {field}.{hint}")
        if problem["type"] == "missing":
            return InvalidField(field, "is required.")
        reason = storable(_PLAINER.get(problem["type"], problem["msg"])).removeprefix("Value error, ")
        reason = _PYDANTIC_SUBJECT.sub("it must", reason).rstrip(".")
        if not field:
            return InvalidInput(f"{reason}.")
        return InvalidField(field, f"is invalid: {reason[:1].lower()}{reason[1:]}.")

    @field_validator("*", mode="wrap")
    @classmethod
    def _read_thousands(cls, value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        try:
            return validate(value)
        except ValidationError as error:
            is_no_number = error.errors()[0]["type"] in ("int_parsing", "float_parsing")
            if is_no_number and isinstance(value, str) and _THOUSANDS.fullmatch(value):
                return validate(value.replace(",", ""))
            raise

    @field_validator("*")
    @classmethod
    def _refuse_unstorable(cls, value: Any) -> Any:
        pending = [value]
        while pending:
            item = pending.pop()
            if isinstance(item, str) and storable(item) != item:
                raise ValueError("it holds a NUL character or is not valid Unicode")
            if isinstance(item, int | float) and not abs(item) <= LARGEST_NUMBER:
                raise ValueError(f"a number must lie within ±{LARGEST_NUMBER:,}")
            if isinstance(item, dict):
                pending += [*item, *item.values()]
            elif isinstance(item, list | tuple | set):
                pending += item
        return value


def printable_name(typed: str) -> str:
    name = " ".join(typed.split())
    if not name or not name.isprintable():
        raise ValueError("it must be printable text")
    return name


def _as_choice(value: Any) -> Any:
    return re.sub(r"[\s-]+", "_", value.strip().lower()) if isinstance(value, str) else value


# For an enum or Literal of snake_case values that is defined elsewhere: `Annotated[Status, AnySpelling]`.
AnySpelling = BeforeValidator(_as_choice)


class Choice(StrEnum):
    """An enum of snake_case values that ignores letter case and surrounding spaces."""

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        return next((member for member in cls if member.value == _as_choice(value)), None)


def parse_moment(value: Any) -> datetime:
    """A date alone is its midnight, and a time without a zone is UTC."""
    if not isinstance(value, str | datetime):
        raise ValueError(f"a date must be text. {_DATE_ADVICE}")
    try:
        moment = value if isinstance(value, datetime) else _read_date(" ".join(value.split()))
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except ArithmeticError:
        raise ValueError(f"the date is out of range. {_DATE_ADVICE}") from None


def _parse_end(value: Any) -> datetime:
    moment = parse_moment(value)
    has_time = not isinstance(value, str) or re.search(r":|\dT\d|\d\s*[ap]m", value, re.IGNORECASE)
    is_midnight = moment == moment.replace(hour=0, minute=0, second=0, microsecond=0)
    return moment + timedelta(days=1, microseconds=-1) if is_midnight and not has_time else moment


def _read_date(text: str) -> datetime:
    if len(text) > 100:
        raise ValueError(f"it is too long for a date. {_DATE_ADVICE}")
    # An unencoded "+" in a query arrives as a space, and dateutil reads UTC+2 the POSIX way, as -02:00.
    text = _NAMED_OFFSET.sub("", _LOST_PLUS.sub(r"\1+\2", text))
    year_first = bool(re.match(r"\d{4}", text))
    try:
        # The two readings differ if the text leaves the order, or a part of the date, to a guess.
        readings = {
            dateutil.parser.parse(text.upper(), default=default, dayfirst=day_first, tzinfos=_zone_seconds)
            for default, day_first in (
                (datetime(2000, 1, 1, tzinfo=UTC), False),
                (datetime(2004, 3, 2, tzinfo=UTC), not year_first),
            )
        }
    except ValueError:
        readings = set()
    if not readings or not re.search(r"\d{4}", text):
        raise ValueError(f"it is not a date with a four-digit year and a clear time zone. {_DATE_ADVICE}")
    if len(readings) > 1:
        raise ValueError(f"{text} could mean more than one date. {_DATE_ADVICE}")
    return readings.pop()


def _zone_seconds(name: str | None, offset_seconds: int | None) -> int:
    if name and offset_seconds is None:
        raise ValueError("Zone abbreviations are ambiguous.")
    return offset_seconds or 0


Moment = Annotated[datetime, BeforeValidator(parse_moment)]
# The inclusive end of a range: a date alone is that day's last microsecond.
EndMoment = Annotated[datetime, BeforeValidator(_parse_end)]


def _read_time_ago(value: Any) -> Any:
    """`1h`, `1h30m`, `2 days ago` or `now`. Anything else is left to be read as a date."""
    text = " ".join(value.lower().split()) if isinstance(value, str) and len(value) < 100 else ""
    if not _AGO.fullmatch(text):
        return value
    seconds = sum(
        float(count) * _UNIT_SECONDS[unit] for count, unit in re.findall(r"([\d.]+) ?([a-z])", text)
    )
    try:
        return now() - timedelta(seconds=seconds)
    except OverflowError:
        raise ValueError("that is too long ago") from None


PastMoment = Annotated[Moment, BeforeValidator(_read_time_ago)]
PastEndMoment = Annotated[EndMoment, BeforeValidator(_read_time_ago)]


class PageQuery(Input):
    limit: Annotated[int, Field(ge=1, le=1000)] = 50
    offset: Annotated[int, Field(ge=0)] = 0
