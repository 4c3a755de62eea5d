import time

from queuescope.sampler.jobs.rollups import absorb_tallies
from tests.support.events import store, whole_run

DAY = 86_400


async def store_runs(database, name, starts, wait=0.01, **call):
    runs = (whole_run(f"{name}-{at}", at + 1 - wait, wait, name=name, **call) for at in starts)
    await store(database, [event for run in runs for event in run])
    await absorb_tallies(database)


async def watch(database, *spans):
    """Sets the times in which events were heard. An end of None reaches past the test."""
    starts, ends = zip(*((start, end or time.time() + 600) for start, end in spans), strict=True)
    await database.execute(
        "UPDATE installation SET covered = (SELECT range_agg(tstzrange(to_timestamp(a), to_timestamp(b))) "
        "FROM unnest($1::float8[], $2::float8[]) AS spans (a, b))",
        starts,
        ends,
    )


async def store_deploy(database):
    """An hour on each side of a deploy, three hours ago. Returns its moment."""
    at = time.time() // 60 * 60 - 3 * 3600 + 20
    before, after = ([start + n * 30 for n in range(120)] for start in (at - 3600, at))
    await store_runs(database, "app.steady", before + after)
    await store_runs(database, "app.slowed", before, runtime=1)
    await store_runs(database, "app.slowed", after, runtime=7)
    await store_runs(database, "app.behind", before)
    await store_runs(database, "app.behind", after, wait=300)
    await store_runs(database, "app.rare", before[50:52], runtime=0.1)
    await store_runs(database, "app.rare", after[50:52], runtime=9, error="Boom()")
    await watch(database, (at - 7200, None))
    return at
