"""A project on the disk, and commands that run in workspaces over it."""

import itertools
import os
import subprocess
import sys

import pytest

from tests.support import need, write_tree
from trainprobe.workspace.changes import ChangeTracker
from trainprobe.workspace.mirroring import ISOLATION
from trainprobe.workspace.workspace import SANDBOX_ARGUMENTS, Workspace

UPLOADED = {"config.yaml": "as submitted", "kept/.gitkeep": ""}
IGNORED = {"checkpoints/best.pt": "a week", "checkpoints/old/1.pt": "old"}


class Project:
    def __init__(self, folder, isolation):
        self.root = write_tree(folder / "project", UPLOADED | IGNORED)
        self._isolation, self._numbers = isolation, itertools.count()

    def workspace(self):
        made = Workspace(self.root.with_name(f"job-{next(self._numbers)}"), self.root, self.root)
        write_tree(made.code, UPLOADED)
        made.prepare(is_local=True)
        need(made.plan.overlays or self._isolation == "copy", "needs user namespaces")
        ChangeTracker(made)  # records the initial state
        return made

    def contents(self):
        return {path: path.is_file() and path.read_text() for path in self.root.rglob("*")}


def run_in(workspace, code, check=True, **variables):
    """Run Python code in the workspace, and return what it prints."""
    imports = "import os, shutil, subprocess, sys; from pathlib import Path"
    command = [sys.executable, *SANDBOX_ARGUMENTS, sys.executable, "-c", f"{imports}\n{code}"]
    inherited = os.environ | variables
    environment = inherited | workspace.variables(inherited)
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert not (check and done.returncode), done.stderr
    return done.stdout.strip()


@pytest.fixture(params=["mount", "copy"])
def users_project(request, tmp_path, monkeypatch):
    monkeypatch.setenv(ISOLATION, request.param)
    return Project(tmp_path, request.param)
