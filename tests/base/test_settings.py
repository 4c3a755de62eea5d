import pytest

from queuescope.shared.base.errors import InvalidInput
from queuescope.shared.base.settings import load_settings
from queuescope.shared.protocol.routing import Binding, Routes, configured_queues, routed_queues

APP = """
from celery import Celery
from kombu import Queue

def router(*_, **__):
    raise SystemExit("Router functions must not be called.")

app = Celery(broker="redis://127.0.0.1:1/4")
app.conf.update(task_default_queue="app", event_exchange="app", control_exchange="app")
app.conf.task_queues = [Queue("mail")]
app.conf.task_routes = (router, {"a.*": {"queue": "feeds"}}, [("b.*", {"queue": "web"})], {"c": "short"})
"""


def test_a_flag_beats_the_environment_beats_the_file_beats_the_app(tmp_path, monkeypatch):
    (tmp_path / "settings_app.py").write_text(APP)
    monkeypatch.syspath_prepend(tmp_path)
    file = tmp_path / "queuescope.toml"
    file.write_bytes(b'\xef\xbb\xbfPort = 1\r\nevent-exchange = "file"\r\ncontrol_exchange = " file "\r\n')
    environ = {
        "QUEUESCOPE_PORT": "2",
        "QUEUESCOPE_EVENT_EXCHANGE": "env\r",
        "QUEUESCOPE_STORE_ARGS": " False ",
    }
    settings = load_settings({"port": "3", "celery_app": "settings_app"}, file, environ)
    assert (settings.port, settings.event_exchange, settings.control_exchange) == (3, "env", "file")
    assert (settings.task_default_queue, settings.broker_url, settings.store_args) == (
        "app",
        "redis://127.0.0.1:1/4",
        False,
    )
    assert configured_queues(settings.task_queues) == {"mail"}
    assert routed_queues(settings.task_routes) == {"feeds", "web", "short"}


@pytest.mark.parametrize(
    ("environ", "message"),
    [
        ({"QUEUESCOPE_BROKR_URL": "redis://:hunter2@h"}, "Did you mean QUEUESCOPE_BROKER_URL"),
        ({"QUEUESCOPE_PORT": "eighty"}, "setting port is invalid"),
        ({"QUEUESCOPE_BROKER_TRANSPORT_OPTIONS": "{'password': 'hunter2'}"}, "not valid JSON"),
        ({"QUEUESCOPE_RUN_RETENTION_DAYS": "-1"}, "run_retention_days is invalid"),
        ({"QUEUESCOPE_CELERY_APP": "no.such.app"}, "Cannot load the Celery app"),
    ],
)
def test_a_bad_setting_is_named(environ, message):
    with pytest.raises(InvalidInput, match=message) as raised:
        load_settings({}, environ=environ)
    assert "hunter2" not in str(raised.value)


def test_kubernetes_service_links_are_not_settings():
    environ = {"QUEUESCOPE_PORT": "tcp://127.0.0.1:80", "QUEUESCOPE_API_SERVICE_HOST": "127.0.0.1"}
    assert load_settings({}, environ=environ).port is None


def test_a_message_is_routed_only_when_one_queue_takes_it():
    routes = Routes([Binding("t", "topic", "feed.#", "feeds"), Binding("t", "topic", "*.urgent", "urgent")])
    assert routes.queue_for("", "plain") == "plain"
    assert [routes.queue_for("t", key, "celery") for key in ("feed", "feed.a.b", "feed.urgent", "x")] == [
        "feeds",
        "feeds",
        None,
        None,
    ]
    assert routes.queue_for("celery_delayed_27", "0." * 28 + "feed.a") == "feeds"


@pytest.mark.parametrize(
    "table",
    [
        "[broker_transport_options]\nmaster_name = 'main'",
        "[broker_transport_options.sentinel_kwargs]",
        "[broker_use_ssl]",
        "[task_routes]",
        "[task_routes.'a.*']\nqueue = 'a'",
        "[[task_queues]]\nname = 'a'",
    ],
)
@pytest.mark.parametrize("line", ["store_args = false", "Store-Args = false", "port = 80"])
def test_a_setting_below_a_table_is_refused(tmp_path, table, line):
    file = tmp_path / "queuescope.toml"
    file.write_text(f"{table}\n{line}\n")
    with pytest.raises(InvalidInput, match=f"{line.split()[0]} .* Move it above the first table"):
        load_settings({}, file, {})


def test_a_queue_may_share_a_settings_name(tmp_path):
    file = tmp_path / "queuescope.toml"
    file.write_text("[task_queues.host]\nrouting_key = 'host'\n")
    assert configured_queues(load_settings({}, file, {}).task_queues) == {"host"}


def test_the_broker_is_the_one_that_workers_read_from(tmp_path, monkeypatch):
    (tmp_path / "split_app.py").write_text(
        "from celery import Celery\n"
        "app = Celery(set_as_current=False)\n"
        "app.conf.update(broker_read_url='amqp://read', broker_write_url='amqp://write', broker_user='ann',"
        " broker_password='hunter2', broker_login_method='EXTERNAL', event_queue_prefix='ev')\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("CELERY_BROKER_URL", "amqp://plain")
    app = load_settings({"celery_app": "split_app"})
    assert (app.broker_url, app.broker_user, app.broker_password) == ("amqp://read", "ann", "hunter2")
    assert (app.broker_login_method, app.event_queue_prefix) == ("EXTERNAL", "ev")
    assert load_settings({}).broker_url == "amqp://plain"
    monkeypatch.setenv("CELERY_BROKER_READ_URL", "amqp://other")
    assert load_settings({}).broker_url == "amqp://other"
    assert load_settings({"broker_url": "amqp://flag"}).broker_url == "amqp://flag"
