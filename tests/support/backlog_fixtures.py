"""Fixtures for the tests that look inside a Redis queue or change it."""

import pytest

from tests.support.backlog import Backlog


@pytest.fixture
def client(redis_server):
    return redis_server.client()


@pytest.fixture
def app(producer, redis_url):
    return producer(redis_url)


@pytest.fixture
def backlog(client, app):
    return Backlog(client, app)


@pytest.fixture
async def api(stack, redis_url):
    return await stack(redis_url, services=["api"], task_queues=["celery", "other"])


@pytest.fixture
def app_with_results(producer, redis_url, monkeypatch):
    # A result that had subscribed would try for a long time to unsubscribe from the stopped Redis.
    monkeypatch.setattr("celery.backends.redis.ResultConsumer.consume_from", lambda *_: None)
    return producer(redis_url, result_backend=redis_url)
