"""Workflows: the list, and one on a time axis."""

from dataclasses import dataclass
from datetime import datetime

from aiohttp import web

from queuescope.api.features.workflows.listing import Listed, WorkflowQuery, list_workflows
from queuescope.api.features.workflows.reading import read_workflow
from queuescope.api.features.workflows.tree import Row, lay_out
from queuescope.api.pages.frame import ById, Pages, render
from queuescope.api.web.context import Call
from queuescope.shared.base.clock import now

routes = Pages()

# In percent of the axis, so that the quickest run can still be seen.
_NARROWEST = 0.6


@dataclass(frozen=True)
class Axis:
    start: datetime
    seconds: float
    present: datetime

    def bars(self, row: Row) -> list[tuple[str, float, float]]:
        """The wait and the run, each with where it starts and how wide it is, in percent."""
        seen, started, ended = row.spans(self.present)
        spans = (("waited", seen, started or ended), ("ran", started, ended))
        return [(kind, *self._place(since, until)) for kind, since, until in spans if since]

    def _place(self, since: datetime, until: datetime) -> tuple[float, float]:
        left, right = (100 * (at - self.start).total_seconds() / self.seconds for at in (since, until))
        return round(min(max(left, 0), 100 - _NARROWEST), 2), round(max(right - left, _NARROWEST), 2)


@routes.page("/workflows")
async def workflows_page(call: Call, query: WorkflowQuery) -> web.Response:
    return render(call, "workflows", found=await list_workflows(call, query), query=query, kinds=list(Listed))


@routes.page("/workflow")
async def workflow_page(call: Call, query: ById) -> web.Response:
    workflow, present = await read_workflow(call, query.id), now()
    start, _, end = Row(workflow.runs, 0).spans(present)
    start = start or present
    return render(
        call,
        "workflow",
        workflow=workflow,
        marked_id=query.id,
        rows=lay_out(workflow, query.id),
        callbacks={group.chord_id for group in workflow.groups},
        axis=Axis(start, max((end - start).total_seconds(), 0.001), present),
    )
