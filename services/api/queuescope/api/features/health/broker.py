"""The broker's health."""

from queuescope.api.web.context import Kept
from queuescope.shared.base.readings import SharedReading

broker_health = Kept(lambda context: SharedReading(context.broker.health))
