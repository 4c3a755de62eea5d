"""The errors that Queuescope explains to its users. Each message is a sentence that names the cause."""


class QueuescopeError(Exception):
    pass


class InvalidInput(QueuescopeError):
    pass


class InvalidField(InvalidInput):
    """`problem` reads on from the field's name, or from its label on a page."""

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"The field {field} {problem}")
        self.field, self.problem = field, problem


class NotSignedIn(QueuescopeError):
    pass


class Forbidden(QueuescopeError):
    pass


class NotFound(QueuescopeError):
    pass


class Conflict(QueuescopeError):
    pass


class Throttled(QueuescopeError):
    pass


class Unavailable(QueuescopeError):
    """Something that Queuescope depends on cannot answer now; trying again may work."""


class BrokerUnavailable(Unavailable):
    pass


class DatabaseUnavailable(Unavailable):
    pass
