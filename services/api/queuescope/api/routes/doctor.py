"""The doctor's findings, and what other worker settings would do to a queue's waits."""

from queuescope.api.features.doctor import diagnosis
from queuescope.api.features.whatif import answer
from queuescope.api.features.whatif.answer import WhatIfAnswer, WhatIfBody
from queuescope.api.web.context import Call
from queuescope.api.web.endpoints import Endpoints
from queuescope.api.web.roles import Role

routes = Endpoints()


@routes.get("/api/doctor", role=Role.VIEWER)
async def read_diagnosis(call: Call) -> diagnosis.Diagnosis:
    """Why tasks wait, and how to fix it. No findings mean good health only when `healthy` is true."""
    return await diagnosis.read_diagnosis(call.context)


@routes.post("/api/queues/{name}/what-if", role=Role.VIEWER)
async def predict_waits(call: Call, name: str, body: WhatIfBody) -> WhatIfAnswer:
    """Replays the queue's recorded runs under other worker settings. It changes nothing.

    One replay runs at a time. A call that has waited five seconds for its turn gets a 429.
    """
    return await answer.predict_waits(call.context, name, body)
