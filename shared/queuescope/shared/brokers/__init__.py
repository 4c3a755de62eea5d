"""Redis, RabbitMQ and the other kombu transports, behind one interface."""

from queuescope.shared.base.settings import Settings
from queuescope.shared.brokers.address import broker_address
from queuescope.shared.brokers.base import Broker


def open_broker(settings: Settings) -> Broker:
    """Checks the URL and connects on first use. Only the transport in use is imported."""
    address = broker_address(settings)
    if address.transport in ("redis", "sentinel"):
        from queuescope.shared.brokers.redis.broker import RedisBroker

        return RedisBroker(address, settings)
    if address.transport == "amqp":
        from queuescope.shared.brokers.rabbitmq.broker import RabbitBroker

        return RabbitBroker(address, settings)
    from queuescope.shared.brokers.generic.broker import GenericBroker

    return GenericBroker(address, settings)
