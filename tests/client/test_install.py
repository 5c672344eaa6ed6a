"""`pip install ./client`, in an empty environment and beside the full install."""

import json
import os
import subprocess
import sys

import pytest

from tests.support import ROOT
from tests.support.api import sqlite_only
from tests.support.install import build_wheel, git_url

TRAINING = """
import sys
from trainprobe_client import track

with track("light", config={"lr": 0.1}, exit_seconds=int(sys.argv[1])) as run:
    for step in range(3):
        run.log({"loss": step})
    run.save(__file__)
print(run.id)
"""
READING = """
import sys
from trainprobe_client import Client

run_id, client = sys.argv[1], Client()
print(client.get(run_id).state, client.report(run_id).series["loss"]["value"])
print(*(file.path for file in client.files(run_id)))
"""


def output(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def oldest_python():
    """Return Python 3.10 if it is on the PATH or in pyenv, and otherwise this interpreter."""
    found = subprocess.run(
        ["env", "python3.10", "-c", "import sys; print(sys.executable)"],
        env=os.environ | {"PYENV_VERSION": "3.10"},
        capture_output=True,
        text=True,
    )
    return found.stdout.strip() or sys.executable


@pytest.mark.full
@sqlite_only
def test_the_client_installs_alone_and_beside_the_full_install(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    output(oldest_python(), "-m", "venv", "--without-pip", "venv")
    python = tmp_path / "venv/bin/python"
    pip = [sys.executable, "-m", "pip", "--python", python]
    install = [*pip, "install", "--no-compile"]
    (tmp_path / "train.py").write_text(TRAINING)

    def check_reading(run_id):
        assert output(python, "-c", READING, run_id) == "succeeded [0.0, 1.0, 2.0]\ntrain.py"

    def installed_files():
        return set((tmp_path / "venv").rglob("*.py"))

    output(*install, git_url(tmp_path / "repository") + "#subdirectory=client")
    assert len(json.loads(output(*pip, "list", "--format=json"))) <= 20
    from_git = installed_files()
    check_reading(output(python, "train.py", 60))

    server.stop()
    run_id = output(python, "train.py", 0)
    server.start()
    assert f"{run_id}: sent." in output(python, "-m", "trainprobe_client.sync")
    check_reading(run_id)

    output(*install, "--no-deps", "--ignore-requires-python", build_wheel(ROOT, tmp_path))
    with_both = installed_files()
    where = "import trainprobe_client, trainprobe; print(trainprobe.__file__)"
    assert output(python, "-c", where).endswith("/site-packages/trainprobe/__init__.py")
    output(*pip, "uninstall", "--yes", "trainprobe-client")
    check_reading(run_id)

    output(*install, build_wheel(ROOT / "client", tmp_path))
    assert installed_files() == with_both
    output(*pip, "uninstall", "--yes", "trainprobe")
    assert installed_files() == from_git
    check_reading(run_id)
