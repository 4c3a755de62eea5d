"""Waiting for a queue to read a certain way."""

from tests.support.waiting import wait_until


async def read_queue(api, name):
    answer = await api.get("/api/queues")
    found = [queue for queue in answer["queues"] if queue["name"] == name]
    assert found, answer
    return found[0]


async def wait_for_queue(api, name, **expected):
    async def matches():
        queue = await read_queue(api, name)
        assert {field: queue[field] for field in expected} == expected, queue
        return queue

    return await wait_until(matches, timeout=30, interval=0.1)
