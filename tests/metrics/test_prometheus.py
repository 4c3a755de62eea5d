"""A real Prometheus, configured as the docs say, with the shipped rules and the dashboard's queries."""

import json
import re
import shutil
import subprocess
import urllib.request
from pathlib import Path

import yaml

from tests.alerts.calls import change_rule
from tests.deploy.tools import DEPLOY, documented_block
from tests.metrics.scraping import scrape_when
from tests.support.access import token_for
from tests.support.ports import free_port
from tests.support.process import REPOSITORY, Process
from tests.support.services import Http
from tests.support.waiting import wait_until

RULES = DEPLOY / "prometheus/alerts.yml"
ODD_NAME = 'a"} 1\nup{b="\\n\\ é😀\r\t#'


class Prometheus(Process, Http):
    def __init__(self, api, token):
        super().__init__()
        address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{address}"
        documented = documented_block("metrics.md", "scrape_configs")
        config = yaml.safe_load(documented.replace("127.0.0.1:8555", api.url.removeprefix("http://")))
        config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        (self.folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        (self.folder / "queuescope.token").write_text(token + "\n")
        shutil.copy(RULES, self.folder)
        self.command = ["prometheus", f"--config.file={self.folder}/prometheus.yml"]
        self.command += [f"--storage.tsdb.path={self.folder}/data", f"--web.listen-address={address}"]

    def is_ready(self):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"{self.url}/-/ready", timeout=5):
            return True

    async def series(self, expression, count=None):
        async def found():
            result = (await self.get("/api/v1/query", query=expression))["data"]["result"]
            assert result and all(each["value"][1] != "NaN" for each in result), expression
            assert count in (None, len(result)), result
            return result

        return await wait_until(found, timeout=60, interval=0.2)


def promtool(*arguments, text=None):
    done = subprocess.run(["promtool", *arguments], input=text and text.encode(), capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr


def dashboard_queries():
    dashboard = json.loads((DEPLOY / "grafana/queuescope.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    for variable in dashboard["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        queries.append(f"count by ({label}) ({series}) unless on ({label}) vector(0)")
    every_queue = dashboard["templating"]["list"][-1]["allValue"]
    values = {"$job": "queuescope", "$queue": every_queue, "$__rate_interval": "2m"}
    return [re.sub(r"\$\w+", lambda name: values[name[0]], query) for query in queries]


def test_the_shipped_rules_are_valid_and_each_fires():
    promtool("check", "rules", RULES)
    promtool("test", "rules", Path(__file__).with_name("alert_cases.yml"))


async def test_prometheus_scrapes_a_real_worker_and_every_panel_has_data(
    redis_server, stack, start_worker, start_process, producer
):
    redis_server.client().config_set("maxmemory", "1gb")
    api, app = await stack(redis_server.url), producer(redis_server.url)
    prometheus = await start_process(Prometheus(api, await token_for(api, "viewer")))
    await start_worker(redis_server.url, name=f"w@{ODD_NAME[:5]}")
    await change_rule(api, "queue_backlog", depth=1)
    await api.request("POST", "/api/alerts/channels", json={"name": "a", "kind": "slack", "url": api.url})
    app.send_task(ODD_NAME, queue=ODD_NAME)
    for count in (1, 2):
        app.send_task("tasks.add", (1, 2))
        app.send_task("tasks.fail")
        await prometheus.series(f'celery_task_failed_total{{exception="ValueError"}} == {count}')

    for query in dashboard_queries():
        await prometheus.series(query)
    names = set(re.findall(r"queuescope_\w+", RULES.read_text()))
    for name in names:
        await prometheus.series(name)
    (firing,) = await prometheus.series('ALERTS{alertstate="firing", kind="queue_backlog"}', count=1)
    (sent,) = await prometheus.series('celery_task_sent_total{queue_name!="celery", queue_name!=""}')
    assert firing["metric"]["queue"] == sent["metric"]["queue_name"] == sent["metric"]["name"] == ODD_NAME
    (worker,) = await prometheus.series("celery_worker_up == 1")
    assert worker["metric"]["hostname"] == ODD_NAME[:5]
    assert len(await prometheus.series("up")) == 1

    found = await scrape_when(api, "celery_task_succeeded_total", 2, queue_name="celery")
    # celery-exporter's dashboards need its gauges' names, although only histograms should end in _count.
    promtool("check", "metrics", text=re.sub(r"(celery_active_\w+)_count", r"\1s", found.text))
    page = (REPOSITORY / "docs/metrics.md").read_text()
    for name in re.findall(r"^# TYPE (?:queuescope_queue|queuescope|celery)_(\w+)", found.text, re.M):
        assert re.search(f"`{name}[`{{]", page), name
