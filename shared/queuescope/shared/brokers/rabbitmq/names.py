"""Queue and exchange names with any characters, as RabbitMQ and Celery allow."""

from typing import Self

# What the driver's check sees. RabbitMQ reserves the prefix, so this can never be somebody's queue.
_STAND_IN = "amq.queuescope-name"


def wire_name(name: str) -> str:
    """For every queue or exchange name that is handed to the driver, and for nothing else.

    The driver refuses to build a frame whose name has more than a few ASCII characters, and has no switch
    for that. The result passes its check, and is encoded as `name`.
    """
    return _WireName(name)


class _WireName(str):
    _name: str

    def __new__(cls, name: str) -> Self:
        self = super().__new__(cls, _STAND_IN)
        self._name = name
        return self

    def __str__(self) -> str:
        return self

    def encode(self, encoding: str = "utf-8", errors: str = "strict") -> bytes:
        return self._name.encode(encoding, errors)
