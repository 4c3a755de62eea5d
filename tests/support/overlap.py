"""Makes requests that are sent together really overlap, however the machine schedules them."""

import asyncio


def meet_before(monkeypatch, module, name, count):
    """The next `count` calls of the module's async function wait for each other."""
    function, barrier, places = getattr(module, name), asyncio.Barrier(count), iter(range(count))

    async def meeting(*args, **options):
        if next(places, None) is not None:
            await barrier.wait()
        return await function(*args, **options)

    monkeypatch.setattr(module, name, meeting)
