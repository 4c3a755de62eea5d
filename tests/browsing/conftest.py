from tests.support.backlog_fixtures import api, app, app_with_results, backlog, client  # noqa: F401
