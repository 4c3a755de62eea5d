"""Every run that a query lists, as CSV, a page at a time."""

from collections.abc import AsyncGenerator

from queuescope.api.features.runs.finding import MOST_RUNS_A_PAGE, RunQuery, find_runs
from queuescope.api.web.context import Context
from queuescope.shared.base.spreadsheets import RUN_COLUMNS, csv_lines


async def export_runs(context: Context, query: RunQuery) -> AsyncGenerator[str, None]:
    query = query.model_copy(update={"limit": MOST_RUNS_A_PAGE, "offset": 0, "cursor": None})
    heading = csv_lines([RUN_COLUMNS])
    while True:
        page = await find_runs(context, query)
        runs = (run.model_dump(mode="json", include=set(RUN_COLUMNS)) for run in page.items)
        yield heading + csv_lines([run[column] for column in RUN_COLUMNS] for run in runs)
        if not page.next_cursor:
            return
        heading, query.cursor = "", page.next_cursor
