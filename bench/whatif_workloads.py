"""Each workload gives its workers, and its tasks as (seconds from the start, task name, runtime)."""

from queuescope.api.features.whatif.fleet import ModelledWorker

LENGTH_S = 40
# At full length, the backlog of the worker with no prefetch limit takes over a minute to drain.
RAMP_TIME_SCALE = 0.4


def poisson(random, per_second):
    at = random.expovariate(per_second)
    while at < LENGTH_S:
        yield at
        at += random.expovariate(per_second)


def steady(random):
    """A stream of quick webhooks, with a long report every few seconds."""
    tasks = [(at, "webhook", random.uniform(0.02, 0.08)) for at in poisson(random, 10)]
    tasks += [(at + random.random(), "report", random.uniform(3, 5)) for at in range(1, LENGTH_S - 4, 3)]
    return [ModelledWorker(name, 1) for name in "abc"], tasks


def bursts(random):
    """Batches that arrive all at once, each with a few slow tasks among the quick."""
    tasks = []
    for at in range(0, LENGTH_S, 8):
        batch = [("thumbnail", random.lognormvariate(-1.9, 0.5)) for _ in range(70)]
        batch += [("video", random.uniform(2, 4)) for _ in range(3)]
        random.shuffle(batch)
        tasks += [(at + n * 0.003, *task) for n, task in enumerate(batch)]
    return [ModelledWorker(name, 2) for name in "ab"], tasks


def ramp(random):
    """Traffic climbs into overload and falls back, on unlike workers, with heavy-tailed runtimes."""
    tasks = []
    for at in poisson(random, 16):
        if random.random() < 1 - abs(at / LENGTH_S - 0.5) * 1.8:
            name, median_s = random.choices([("mail", 0.05), ("sync", 0.25), ("export", 2.5)], (60, 30, 10))[
                0
            ]
            runtime_s = min(median_s * random.lognormvariate(0, 0.7), 8)
            tasks.append((at * RAMP_TIME_SCALE, name, runtime_s * RAMP_TIME_SCALE))
    return [
        ModelledWorker("small", 1, multiplier=0),
        ModelledWorker("large", 3, multiplier=2, acks_late=True),
    ], tasks


def trickle(random):
    """Few tasks on mostly idle workers, so that Redis's BRPOP timeouts decide who gets each one."""
    tasks = [(at, "notify", random.uniform(0.05, 0.3)) for at in poisson(random, 1.8)]
    tasks += [(at + random.random(), "backup", random.uniform(5, 7)) for at in range(2, LENGTH_S - 6, 9)]
    return [ModelledWorker(name, 1) for name in "abc"], tasks


def capacity(random, load):
    """Random arrivals that keep one worker's two slots a good half busy, times `load`."""
    tasks = [(at, "charge", random.uniform(0.1, 0.5)) for at in poisson(random, 4 * load)]
    return [ModelledWorker("a", 2)], tasks
