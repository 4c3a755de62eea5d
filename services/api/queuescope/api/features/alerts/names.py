"""The names of rules and channels."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import asyncpg
from pydantic import AfterValidator, Field

from queuescope.api.web.inputs import printable_name
from queuescope.shared.base.errors import Conflict

Name = Annotated[str, Field(max_length=100), AfterValidator(printable_name)]


@contextmanager
def refusing_taken_name(noun: str) -> Iterator[None]:
    try:
        yield
    except asyncpg.UniqueViolationError:
        raise Conflict(f"Another {noun} has that name. Choose another value for the field name.") from None
