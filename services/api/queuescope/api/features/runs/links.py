"""Links from a run to other tools, such as a log search."""

from datetime import timedelta
from urllib.parse import quote

from queuescope.api.features.runs.models import Run
from queuescope.shared.base.clock import now
from queuescope.shared.base.dashboard_settings import PLACEHOLDER
from queuescope.shared.base.settings import Settings

_MARGIN = timedelta(minutes=1)


def links_for(settings: Settings, run: Run) -> dict[str, str]:
    """Leaves out a link that needs something which the run lacks."""
    values = {name: getattr(run, name) for name in ("task_id", "root_id", "task_name", "queue", "worker")}
    for name, at in (("from", run.first_seen_at - _MARGIN), ("to", (run.finished_at or now()) + _MARGIN)):
        values |= {name: f"{at:%Y-%m-%dT%H:%M:%SZ}", f"{name}_ms": str(int(at.timestamp() * 1000))}
    return {
        label: PLACEHOLDER.sub(lambda found: quote(values[found[1]], safe=""), template)
        for label, template in settings.run_links.items()
        if all(values[name] for name in PLACEHOLDER.findall(template))
    }
