from unittest.mock import Mock

import pytest


@pytest.fixture
def signatures(producer, redis_url):
    """Makes immutable signatures, of an app that has the result backend that chords need."""

    def make(broker_url=redis_url, prefix="tasks.", **config):
        app = producer(broker_url, result_backend=redis_url, **config)
        # A result unsubscribes as it is collected, which may be after its Redis has gone.
        app.backend.result_consumer = Mock()
        return lambda name, *args, **options: app.signature(prefix + name, args, immutable=True, **options)

    return make
