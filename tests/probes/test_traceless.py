"""A command that is being probed changes no file, and uploads nothing."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import need, write_tree
from trainprobe.hook.sandbox import kernel
from trainprobe.workspace.traceless import traceless
from trainprobe.workspace.workspace import ISOLATION

IMPORTS = "import os, shutil, subprocess, sys; from pathlib import Path"
FILES = ("project/out/best.pt", "runs/best.pt", "home/best.pt", "disk/best.pt")


@pytest.fixture(params=["mount", "copy"])
def disk(request, tmp_path, monkeypatch):
    """A project, which is the working folder, and what lies around it."""
    write_tree(tmp_path, dict.fromkeys(FILES, "a week"))
    (tmp_path / "project/linked").symlink_to(tmp_path / "disk")
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv(ISOLATION, request.param)
    need(kernel.has_landlock(), "needs Landlock")
    return tmp_path


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def run(code):
    """What a start of some Python prints."""
    with traceless([sys.executable, "-c", f"{IMPORTS}\n{code}"], Path.cwd()) as start:
        done = subprocess.run(
            start.words, env=start.variables, cwd=start.cwd, capture_output=True, text=True
        )
    assert not done.returncode, done.stderr
    return done.stdout.strip()


def test_a_script_sees_its_own_writes_and_nobody_else_does(disk):
    before = contents(disk)
    code = f"""
for folder in ("out", "../runs", "linked", Path.home(), {str(disk / "disk")!r}):
    Path(folder, "best.pt").write_text("new")
    assert Path(folder, "best.pt").read_text() == "new"
os.system("rm -r out; echo made > made.txt")
print(os.path.exists("out"), open("made.txt").read())
"""
    assert run(code) == "False made"
    assert contents(disk) == before
    assert run("print(open('out/best.pt').read(), os.path.exists('made.txt'))") == "a week False"
