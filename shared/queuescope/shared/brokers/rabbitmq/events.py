"""The events capability on RabbitMQ."""

from contextlib import AbstractAsyncContextManager, nullcontext

from queuescope.shared.brokers.address import BrokerAddress
from queuescope.shared.brokers.ports.events import Batch, EventSource, Intake
from queuescope.shared.brokers.rabbitmq.event_source import RabbitSource
from queuescope.shared.brokers.rabbitmq.link import RabbitLink


class RabbitEvents:
    def __init__(self, address: BrokerAddress, exchange: str) -> None:
        self._address = address
        self._exchange = exchange

    def open_source(self, intake: Intake[Batch]) -> AbstractAsyncContextManager[EventSource]:
        return nullcontext(RabbitSource(intake, RabbitLink(self._address, "ingest"), self._exchange))
