"""Predicts in a process of its own. In a thread, the replay would hold the interpreter lock against the API."""

import asyncio
import pickle
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

import numpy as np

from queuescope.api.features.whatif.fleet import Fleet
from queuescope.api.features.whatif.predict import Question, WhatIf, predict
from queuescope.api.features.whatif.recording import Recording
from queuescope.api.features.whatif.unfinished import Unfinished
from queuescope.shared.base.errors import InvalidInput
from queuescope.shared.runs.timings import Timings


async def predict_apart(
    queue: str, timings: Timings, unfinished: Unfinished, fleet: Fleet, question: Question
) -> WhatIf:
    pipe = asyncio.subprocess.PIPE
    child = await asyncio.create_subprocess_exec(
        sys.executable, "-P", "-m", __name__, stdin=pipe, stdout=pipe
    )
    try:
        answer, _ = await child.communicate(pickle.dumps((queue, timings, unfinished, fleet, question)))
    finally:
        with suppress(ProcessLookupError):
            child.kill()
    if child.returncode:
        raise RuntimeError(f"The what-if process exited with {child.returncode}.")
    outcome: WhatIf | InvalidInput = pickle.loads(answer)
    if isinstance(outcome, InvalidInput):
        raise outcome
    return outcome


def recording_of(timings: Timings, unfinished: Unfinished) -> Recording:
    def rows() -> Iterator[tuple[str, float, float, float]]:
        for name, runs in timings.items():
            # Without a send time, the start is the best that is known of when it fell due.
            due = runs["started"] - np.nan_to_num(runs["wait"])
            for times in zip(due.tolist(), runs["runtime"].tolist(), runs["wait"].tolist(), strict=True):
                yield name, *times

    return Recording.from_rows(chain(rows(), unfinished.running, unfinished.retried), unfinished.waiting)


def _main() -> None:
    queue, timings, unfinished, fleet, question = pickle.load(sys.stdin.buffer)
    outcome: WhatIf | InvalidInput
    try:
        outcome = predict(queue, recording_of(timings, unfinished), fleet, question)
    except InvalidInput as error:
        outcome = error
    pickle.dump(outcome, sys.stdout.buffer)


if __name__ == "__main__":
    _main()
