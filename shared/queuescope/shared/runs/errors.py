"""Which exception an attempt ended with."""

import re

from queuescope.shared.base.masking import ARGUMENT_LIMIT, cut
from queuescope.shared.runs.steps import Error

_CLASS = re.compile(r"[A-Za-z_][\w.]{0,79}")
# All that Celery says of a hard time limit or a killed child.
_WRAPPER = "ExceptionWithTraceback()"
# Every pool but prefork reports a retry as this, around the exception and the countdown or ETA.
_RETRY = "Retry(Retry(...), "
_WHEN = re.compile(r", (?:None|[-+.e\d]+|'[^']*'|datetime\.datetime\(.{0,200}\))\)\Z")
_RAISED = re.compile(r"^(?:\w+\.)*([A-Za-z_]\w*)(?:: (.*))?$", re.MULTILINE)


def exception_type(exception: str) -> str:
    found = _CLASS.match(exception)
    # A retry without an exception reports None.
    return found[0] if found and exception != "None" else ""


def unwrapped(error: Error) -> Error:
    at, exception, traceback = error
    if exception.startswith(_RETRY):
        return at, _WHEN.sub("", exception.removeprefix(_RETRY)), traceback
    if exception != _WRAPPER or not (raised := _RAISED.findall(traceback)):
        return error
    name, message = raised[-1]
    if not message.startswith(f"{name}("):
        message = f"{name}({message!r})" if message else f"{name}()"
    return at, cut(message, ARGUMENT_LIMIT), traceback
