from datetime import datetime

import pytest
from pydantic import Field

from queuescope.api.web.inputs import EndMoment, Input, Moment
from queuescope.shared.base.errors import InvalidInput


class Range(Input):
    start: Moment | None = None
    end: EndMoment | None = None


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("2024-02-01", "2024-02-01T00:00Z"),
        (" 2024/2/1 ", "2024-02-01T00:00Z"),
        ("20240201", "2024-02-01T00:00Z"),
        ("20240201103000", "2024-02-01T10:30Z"),
        ("2024-02-01 10:30", "2024-02-01T10:30Z"),
        ("2024-02-01 9:30", "2024-02-01T09:30Z"),
        ("2024-02-01t10:30:00z", "2024-02-01T10:30Z"),
        ("2024-02-01T10:30:00.5+02:00", "2024-02-01T08:30:00.5Z"),
        ("2024-02-01T10:30:00 02:00", "2024-02-01T08:30Z"),
        ("2024-02-01 10:30 0530", "2024-02-01T05:00Z"),
        ("2024-02-01 10:30 UTC", "2024-02-01T10:30Z"),
        ("2024-02-01 10:30 UTC+2", "2024-02-01T08:30Z"),
        ("2024-02-01 10:30 UTC 2", "2024-02-01T08:30Z"),
        ("1 feb 2024", "2024-02-01T00:00Z"),
        ("February 1st, 2024 3pm", "2024-02-01T15:00Z"),
        ("Thu, 01 Feb 2024 10:30:00 GMT", "2024-02-01T10:30Z"),
        ("Feb 1 10:30:00 2024", "2024-02-01T10:30Z"),
        ("25.12.2024", "2024-12-25T00:00Z"),
        ("12/25/2024", "2024-12-25T00:00Z"),
    ],
)
def test_dates_as_people_type_them(typed, meant):
    assert Range.parse({"start": typed}).start == datetime.fromisoformat(meant)


@pytest.mark.parametrize(
    "typed",
    [
        *(
            "01/02/2024",
            "1.2.24",
            "March 2024",
            "5 March",
            "10:30",
            "soon",
            "2024-02-30",
            "2024-13-01",
            "1706783400",
        ),
        *("2024-02-01 10:30 IST", "0001-01-01T00:00+05:00", "2024-02-01T10:30+99:00", "9" * 5000, "\0", 17),
    ],
    ids=lambda typed: repr(typed)[:30],
)
def test_unclear_dates_are_refused_with_the_fix(typed):
    with pytest.raises(InvalidInput, match=r"field start .* year first"):
        Range.parse({"start": typed})


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("1 Feb 2024", "2024-02-01T23:59:59.999999Z"),
        ("9999-12-31", "9999-12-31T23:59:59.999999Z"),
        ("2024-02-01T00:00:00Z", "2024-02-01T00:00Z"),
    ],
)
def test_an_end_date_includes_its_day(typed, meant):
    assert Range.parse({"end": typed}).end == datetime.fromisoformat(meant)


class Limits(Input):
    depth: int = Field(1, ge=1)
    percent: float = 1
    enabled: bool = True


@pytest.mark.parametrize(
    ("typed", "problem"),
    [
        ({"depth": "many"}, "it must be a whole number."),
        ({"depth": 1.5}, "it must be a whole number."),
        ({"depth": 0}, "it must be greater than or equal to 1."),
        ({"percent": "half"}, "it must be a number."),
        ({"enabled": "perhaps"}, "it must be true or false."),
    ],
)
def test_a_mistake_is_named_in_plain_words(typed, problem):
    with pytest.raises(InvalidInput) as raised:
        Limits.parse(typed)
    assert raised.value.problem == f"is invalid: {problem}"
