"""Whether the broker is away, which makes all that was last seen of it and of the workers stale."""

from queuescope.api.web.context import Context
from queuescope.api.web.readings import page_reading

_MAX_AGE_SECONDS = 4


async def broker_outage(context: Context) -> str | None:
    """The broker's error, if it has one. A ping that hangs holds no caller up."""
    if context.broker.unsupported:
        return None
    return (await page_reading(context, "ping", context.broker.ping, _MAX_AGE_SECONDS)).error
