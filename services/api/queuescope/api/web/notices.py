"""What every page says about the installation as a whole."""

from queuescope.api.web.context import Context, Kept
from queuescope.shared.installation.copies import COPY_NOTICE
from queuescope.shared.installation.record import Installation

notices: Kept[list[str]] = Kept(lambda _: [])


async def refresh_notices(context: Context) -> None:
    installation = await Installation.load(context.database)
    notices(context)[:] = [COPY_NOTICE] if installation.copy_of else []
