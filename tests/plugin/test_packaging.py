"""The plugin as users install it, and on a Celery that it does not know."""

import shutil
import subprocess
import sys
from importlib.metadata import distributions
from types import SimpleNamespace

import celery
import pytest

from queuescope_worker.features import FEATURES
from queuescope_worker.step import PluginStep
from tests.support.process import REPOSITORY


def pip(*args):
    offline = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--disable-pip-version-check"]
    subprocess.run([sys.executable, "-m", "pip", *args, *offline], check=True)


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.chaos)])
def test_it_installs_whole_and_needs_only_celery(source, tmp_path):
    checkout, target = tmp_path / "checkout", tmp_path / "site"
    shutil.copytree(REPOSITORY / "plugin", checkout / "plugin", ignore=shutil.ignore_patterns("__pycache__"))
    if source == "wheel":
        pip("wheel", checkout / "plugin", "--wheel-dir", tmp_path)
        [requirement] = tmp_path.glob("*-py3-none-any.whl")
    else:
        git = ["git", "-C", checkout, "-c", "user.name=test", "-c", "user.email=test@example.com"]
        for args in (["init", "-q"], ["add", "."], ["commit", "-q", "--no-gpg-sign", "-m", "Plugin"]):
            subprocess.run([*git, *args], check=True)
        requirement = f"git+{checkout.as_uri()}#subdirectory=plugin"
    pip("install", requirement, "--target", target)

    [installed] = distributions(path=[str(target)])
    assert (installed.requires, installed.metadata["Requires-Python"]) == (["celery>=5.3"], ">=3.9")
    load = "import queuescope_worker.plugin as plugin; print(plugin.__file__)"
    assert subprocess.check_output([sys.executable, "-c", load], cwd=target, text=True).startswith(
        str(target)
    )


@pytest.mark.parametrize(
    ("version", "reason"), [((6, 0), "does not know Celery"), ((5, 7), "AttributeError")]
)
def test_it_turns_itself_off_in_a_worker_that_it_does_not_know(version, reason, monkeypatch):
    monkeypatch.setattr(celery, "version_info", version)
    consumer = SimpleNamespace()
    step = PluginStep(consumer)
    step.start(consumer)
    off = step.info(consumer)["queuescope"]["off"]
    assert off.keys() == set(FEATURES) and all(reason in each for each in off.values())
    assert not vars(consumer)
