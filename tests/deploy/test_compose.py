import json
import re
import shutil

import pytest

from queuescope.shared.base.service import DEFAULT_PORTS, DRAIN_SECONDS
from queuescope.shared.base.settings import Settings
from tests.deploy.tools import DEPLOY, output_of, run_tool, settings_from

REQUIRED = {"QUEUESCOPE_BROKER_URL": "redis://real-broker/0", "POSTGRES_PASSWORD": "p@ss/w:rd#"}


@pytest.fixture
def compose_file(tmp_path):
    """A copy, away from any `.env` of the developer's."""
    return shutil.copy(DEPLOY / "compose.yaml", tmp_path)


def services_of(compose_file, *options, **variables):
    arguments = ["--file", compose_file, *options, "config", "--format=json"]
    return json.loads(output_of("docker-compose", *arguments, **variables))["services"]


def test_each_service_is_confined_and_reads_its_settings(compose_file):
    services = services_of(compose_file, **REQUIRED)
    assert services.keys() == {*DEFAULT_PORTS, "postgres"}
    for name, port in DEFAULT_PORTS.items():
        service = services[name]
        settings = settings_from(service["environment"])
        assert (settings.broker_url, settings.port) == ("redis://real-broker/0", port)
        assert settings.admin_token is None
        assert service["environment"]["PGPASSWORD"] == "p@ss/w:rd#"
        assert service["build"]["target"] == name
        assert service["read_only"]
        assert int(service["stop_grace_period"].removesuffix("s")) > DRAIN_SECONDS
    assert services["postgres"]["environment"]["POSTGRES_PASSWORD"] == "p@ss/w:rd#"


def test_only_the_api_is_published_so_ingest_can_scale(compose_file):
    services = services_of(compose_file, "--profile=demo", **REQUIRED)
    published = {name: each["ports"] for name, each in services.items() if "ports" in each}
    assert published.keys() == {"api"}
    assert [(port["host_ip"], port["target"]) for port in published["api"]] == [("127.0.0.1", 8555)]
    assert not any("container_name" in each for each in services.values())


@pytest.mark.parametrize("name", REQUIRED)
def test_there_is_no_default_for(compose_file, name):
    others = {key: value for key, value in REQUIRED.items() if key != name}
    done = run_tool("docker-compose", "--file", compose_file, "config", **others)
    assert done.returncode != 0
    assert name in done.stderr


def test_the_env_file_carries_settings_but_never_to_the_demo_workers(compose_file, tmp_path):
    given = REQUIRED | {"QUEUESCOPE_RUN_RETENTION_DAYS": 7, "QUEUESCOPE_PORT": 1, "PUBLISH": "0.0.0.0:9000"}
    (tmp_path / ".env").write_text("".join(f"{name}='{value}'\n" for name, value in given.items()))
    services = services_of(compose_file, "--profile=demo")
    settings = settings_from(services["api"]["environment"])
    assert (settings.run_retention_days, settings.port) == (7, 8555)
    assert services["api"]["ports"][0]["published"] == "9000"
    assert services["demo-workers"]["environment"] == {"CELERY_BROKER_URL": "redis://demo-broker:6379/0"}
    assert "demo-broker" in services


def test_the_images_use_the_default_ports():
    stages = re.findall(
        r"AS (\w+)\nENV QUEUESCOPE_PORT=(\d+)\nEXPOSE \2\n", (DEPLOY / "Dockerfile").read_text()
    )
    assert {name: int(port) for name, port in stages} == DEFAULT_PORTS


def test_every_variable_in_deploy_is_a_setting():
    files = [DEPLOY / "Dockerfile", DEPLOY / "compose.yaml", *DEPLOY.glob("helm/**/*.*")]
    names = {name for path in files for name in re.findall(r"QUEUESCOPE_([A-Z_]+)", path.read_text())}
    assert "BROKER_URL" in names
    assert {name.lower() for name in names} <= Settings.model_fields.keys()
