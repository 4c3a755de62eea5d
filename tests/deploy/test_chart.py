import tomllib
from urllib.parse import urlsplit

import kubernetes_validate
import pytest
import yaml

from queuescope.shared.base.service import DEFAULT_PORTS, DRAIN_SECONDS
from queuescope.shared.base.settings import Settings
from tests.deploy.tools import DEPLOY, documented_block, output_of, run_tool, settings_from
from tests.support.process import REPOSITORY
from tests.support.waiting import wait_until

CHART = DEPLOY / "helm/queuescope"
TEMPLATE = ["template", "ops", CHART, "--namespace=shop", "--kube-version=1.33.0", "--set=image.prefix=qs"]
QUEUE = "mail/eu west+1"
EVERYTHING = {
    "image": {"pullSecrets": ["pull"], "tag": "1.2"},
    "secretSettings": {"admin_token": {"name": "other", "key": "token"}},
    "settings": {
        "url_prefix": "ops/",
        "store_args": False,
        "trash_retention_hours": 1_000_000,
        "broker_transport_options": {"sep": "\x06\x16", "priority_steps": [0, 5]},
        "bus_url": None,
    },
    "sampler": {"replicas": 2},
    "pod": {
        "serviceAccountName": "watcher",
        "volumes": [{"name": "ca", "secret": {"secretName": "ca"}}],
        "volumeMounts": [{"name": "ca", "mountPath": "/ca"}],
    },
    "ingress": {"enabled": True, "host": "example.com", "className": "nginx", "tlsSecretName": "tls"},
    "serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
    "autoscalers": [
        {"deployment": "mailer", "queue": QUEUE, "tasksPerReplica": 20, "minReplicas": 0, "maxReplicas": 9}
    ],
}


def render(*options):
    documents = yaml.safe_load_all(output_of("helm", *TEMPLATE, *options))
    return {
        (each["kind"], each["metadata"]["name"].removeprefix("ops-queuescope").lstrip("-")): each
        for each in filter(None, documents)
    }


@pytest.fixture(scope="module")
def default():
    return render()


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    values = tmp_path_factory.mktemp("chart") / "values.yaml"
    values.write_text(yaml.safe_dump(EVERYTHING))
    return render("--values", values)


def pod_of(objects, service):
    return objects["Deployment", service]["spec"]["template"]


def container_of(objects, service):
    (container,) = pod_of(objects, service)["spec"]["containers"]
    return container


def test_helm_lints_it_and_the_versions_agree():
    output_of("helm", "lint", "--strict", "--kube-version=1.33.0", CHART, "--set=image.prefix=qs")
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == project["version"]


def test_kubernetes_schemas_accept_every_built_in_object(default, full):
    custom = {"ServiceMonitor", "ScaledObject", "TriggerAuthentication"}
    assert {kind for kind, _ in default} == {"Deployment", "PodDisruptionBudget", "Service"}
    assert {kind for kind, _ in full} == {kind for kind, _ in default} | custom | {"Ingress"}
    for each in [default["Deployment", "api"], *full.values()]:
        if each["kind"] not in custom:
            kubernetes_validate.validate(each, "1.33", strict=True)


@pytest.mark.parametrize("service", DEFAULT_PORTS)
def test_pods_are_probed_and_confined(default, service):
    pod, container = pod_of(default, service)["spec"], container_of(default, service)
    assert container["image"].startswith(f"qs-{service}:")
    assert container["ports"] == [{"name": "http", "containerPort": DEFAULT_PORTS[service]}]
    assert container["livenessProbe"]["httpGet"] == {"path": "/healthz", "port": "http"}
    assert container["readinessProbe"]["httpGet"] == {"path": "/readyz", "port": "http"}
    assert container["resources"]["requests"].keys() == {"cpu", "memory"}
    assert container["securityContext"]["readOnlyRootFilesystem"]
    assert pod["securityContext"]["runAsNonRoot"]
    assert pod["enableServiceLinks"] is False
    assert pod["terminationGracePeriodSeconds"] > DRAIN_SECONDS
    assert all("valueFrom" in variable for variable in container["env"])


def test_neither_an_update_nor_a_drain_leaves_ingest_unsubscribed(default):
    deployment, budget = (default[kind, "ingest"]["spec"] for kind in ("Deployment", "PodDisruptionBudget"))
    assert deployment["replicas"] == 2
    assert deployment["strategy"]["rollingUpdate"]["maxUnavailable"] == 0
    assert budget["minAvailable"] == 1
    assert ("PodDisruptionBudget", "sampler") not in default


def test_selectors_pick_their_own_pods(full):
    def picked(selector):
        labels = {name: pod_of(full, name)["metadata"]["labels"] for name in DEFAULT_PORTS}
        return [name for name in labels if selector.items() <= labels[name].items()]

    assert picked(full["Service", "api"]["spec"]["selector"]) == ["api"]
    for name in DEFAULT_PORTS:
        for kind in ("Deployment", "PodDisruptionBudget"):
            assert picked(full[kind, name]["spec"]["selector"]["matchLabels"]) == [name]
    monitored = full["ServiceMonitor", ""]["spec"]["selector"]["matchLabels"]
    assert monitored.items() <= full["Service", "api"]["metadata"]["labels"].items()


def settings_of(objects):
    return settings_from(
        {each["name"]: each.get("value", "x") for each in container_of(objects, "api")["env"]}
    )


def test_values_arrive_as_settings(full):
    settings = settings_of(full)
    assert settings.broker_transport_options == EVERYTHING["settings"]["broker_transport_options"]
    assert (settings.store_args, settings.trash_retention_hours) == (False, 1_000_000)
    assert (settings.admin_token, settings.bus_url) == ("x", None)
    (path,) = full["Ingress", ""]["spec"]["rules"][0]["http"]["paths"]
    assert path["path"] == settings.url_prefix == "/ops"


def test_the_documented_values_render(tmp_path):
    (tmp_path / "values.yaml").write_text(documented_block("deployment.md", "autoscalers:"))
    objects = render("--values", tmp_path / "values.yaml")
    assert settings_of(objects).run_retention_days != Settings().run_retention_days
    assert ("ScaledObject", "mail-worker") in objects


@pytest.mark.parametrize(
    ("assignment", "named"),
    [
        ("image.prefix=", "prefix"),
        ("ingest.replica=3", "replica"),
        ("ingest.replicas=0", "replicas"),
        ("ingress.enabled=true", "host"),
        ("settings.broker_url=redis://x", "secretSettings.broker_url"),
        ("settings.oidc_client_secret=x", "secretSettings.oidc_client_secret"),
        ("settings.port=80", "settings.port"),
        ("autoscalers[0].queue=emails", "deployment"),
    ],
)
def test_a_mistake_is_refused_by_name(assignment, named):
    done = run_tool("helm", *TEMPLATE, f"--set={assignment}")
    assert done.returncode != 0
    assert named in done.stderr


async def test_the_autoscaler_reads_a_real_backlog_with_no_worker_running(full, redis_url, stack, producer):
    (trigger,) = full["ScaledObject", "mailer"]["spec"]["triggers"]
    assert trigger["authenticationRef"]["name"] == full["TriggerAuthentication", ""]["metadata"]["name"]
    url = urlsplit(trigger["metadata"]["url"])
    assert url.netloc == "ops-queuescope-api.shop.svc:8555"

    queuescope = await stack(redis_url, url_prefix="/ops")
    token = (await queuescope.request("POST", "/api/tokens", json={"name": "keda"})).body["token"]
    app = producer(redis_url)
    for _ in range(3):
        app.send_task("tasks.succeed", queue=QUEUE)

    async def backlog():
        status, body = await queuescope.request("GET", url.path, token=token)
        assert status == 200, body
        return body

    assert (await wait_until(backlog))[trigger["metadata"]["valueLocation"]] == 3
