import subprocess
import sys

import click
import pytest
from click.testing import CliRunner

from queuescope.cli.main import COMMANDS, cli
from queuescope.cli.options import with_settings


@click.command()
@click.argument("name")
@with_settings
def show(settings, name):
    click.echo(repr(getattr(settings, name)))


@pytest.mark.parametrize(
    ("arguments", "environment", "expected"),
    [
        ("port", {}, 1),
        ("port", {"QUEUESCOPE_PORT": "2"}, 2),
        ("port --port 3", {"QUEUESCOPE_PORT": "2"}, 3),
        ("store_args", {"QUEUESCOPE_STORE_ARGS": "false"}, False),
        ("store_args --no-store-args", {}, False),
        ("store_args --store-args", {"QUEUESCOPE_STORE_ARGS": "false"}, True),
        ("broker_url -b memory://", {}, "memory://"),
        ("task_queues --task-queues '[\"a\"]'", {}, ["a"]),
    ],
)
def test_a_flag_beats_the_environment_which_beats_the_file(tmp_path, arguments, environment, expected):
    config = tmp_path / "queuescope.toml"
    config.write_text("port = 1")
    result = CliRunner().invoke(show, arguments, env={"QUEUESCOPE_CONFIG": str(config), **environment})
    assert result.output.strip() == repr(expected)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_loads(name):
    assert CliRunner().invoke(cli, [name, "--help"]).exit_code == 0


def test_no_command_is_imported_before_it_is_named():
    script = "import sys, queuescope.cli.main; print({'aiohttp', 'celery', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
