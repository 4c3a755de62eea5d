"""Finds the serializers that workers accept."""

from queuescope.shared.brokers.ports.control import Control


def why_unasked(control: Control) -> str | None:
    """Set when any question would make some worker log a traceback."""
    if control.dialect.shared or control.reaches_singly:
        return None
    return (
        "Workers are not asked: no serializer that Queuescope speaks is in the accept_content of all of them, "
        "and on this broker each would log every command that it refuses. Add 'json' to accept_content."
    )
