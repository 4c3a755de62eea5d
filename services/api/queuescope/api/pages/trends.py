"""Charts over time, comparisons around a moment, and marks."""

from datetime import datetime, timedelta

from aiohttp import web

from queuescope.api.features.insights import marks
from queuescope.api.features.insights.comparing import CompareQuery, compare
from queuescope.api.features.insights.marks import NewMark
from queuescope.api.features.insights.ranges import Start
from queuescope.api.features.insights.series import TrendQuery, read_trend
from queuescope.api.pages.frame import Confirmable, Pages, ask, done, link, render
from queuescope.api.pages.trend_charts import draw_board
from queuescope.api.web.context import Call
from queuescope.api.web.roles import Role
from queuescope.api.web.windows import MOST_HOURS
from queuescope.shared.base.clock import now

routes = Pages()

_MOST_ROWS = 300
_RECENT_MARKS = 20
_SHORTEST_RANGE = timedelta(minutes=10)


class MarkForm(Confirmable):
    label: str = ""
    at: Start | None = None


@routes.page("/insights/trends")
async def trends_page(call: Call, query: TrendQuery) -> web.Response:
    trend = await read_trend(call.context, query)
    return render(
        call,
        "trends",
        trend=trend,
        board=draw_board(trend),
        query=query,
        typed={name: _typed(getattr(query, name)) for name in ("date_from", "date_to")},
        moves=_moves(*query.moments()),
        queues=await call.context.queues.names(),
    )


def _moves(start: datetime, end: datetime) -> dict[str, dict[str, str | None]]:
    """Zooming and panning for a keyboard or a phone. A range that reaches the present keeps following it."""
    length, present = end - start, now()
    is_current = present - end < timedelta(seconds=1)

    def ending(new_end: datetime, new_length: timedelta) -> dict[str, str | None]:
        if new_end >= present - timedelta(seconds=1):
            return {"hours": f"{new_length / timedelta(hours=1):g}"}
        return {"date_from": _typed(new_end - new_length), "date_to": _typed(new_end)}

    moves = {"← Earlier": ending(end - length / 2, length)}
    if length > _SHORTEST_RANGE:
        moves["Zoom in"] = ending(end if is_current else end - length / 4, length / 2)
    if 2 * length <= timedelta(hours=MOST_HOURS):
        moves["Zoom out"] = ending(end + length / 2, 2 * length)
    if not is_current:
        moves["Later →"] = ending(end + length / 2, length)
    return moves


def _typed(moment: datetime | None) -> str | None:
    return f"{moment:%Y-%m-%d %H:%M:%S}" if moment else None


@routes.page("/insights/compare")
async def compare_page(call: Call, query: CompareQuery) -> web.Response:
    comparison = await compare(call.context, query)
    recent = await marks.list_marks(call.context.database, limit=_RECENT_MARKS)
    around = comparison.before and comparison.after and (comparison.before.start, comparison.after.end)
    return render(
        call,
        "compare",
        comparison=comparison,
        tasks=comparison.tasks[:_MOST_ROWS],
        around=dict(zip(("date_from", "date_to"), map(_typed, around), strict=True)) if around else {},
        query=query,
        typed={"at": _typed(query.at)},
        marks=recent,
        queues=await call.context.queues.names(),
    )


@routes.post("/insights/marks", role=Role.OPERATOR)
async def add_mark(call: Call, form: MarkForm) -> web.Response:
    if not form.confirmed:
        return render(call, "sheets/mark")
    mark = await marks.add_mark(call, NewMark.parse({"label": form.label, "at": form.at}))
    return done(call, f"Marked {mark.label}")


@routes.post("/insights/marks/{mark_id}/delete", role=Role.OPERATOR)
async def delete_mark(call: Call, mark_id: int, form: Confirmable) -> web.Response:
    if not form.confirmed:
        mark = await marks.read_mark(call.context.database, mark_id)
        action = link(call, f"/insights/marks/{mark_id}/delete")
        return ask(call, f"Delete the mark {mark.label}?", "It leaves every chart.", "Delete mark", action)
    mark = await marks.delete_mark(call, mark_id)
    return done(call, f"Deleted the mark {mark.label}")
