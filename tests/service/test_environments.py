"""Which Python a job gets: the shell's on the user's machine, and the project's on another."""

import io
import os
import subprocess
import sys
import venv
import zipfile

import pytest

import trainprobe as tp
from tests.support import eventually, need_program, write_tree
from trainprobe_client.bundle import Bundle, gather

#: A build backend that needs no index. It builds the project, or hangs if told to.
BACKEND = """
import os, shutil, time
def build_editable(folder, *_, **__):
    time.sleep(600 * os.path.exists("hang"))
    return os.path.basename(shutil.copy("own-1-py3-none-any.whl", folder))
"""
PYPROJECT = """
[project]
name = "own"
version = "1"
dependencies = ["extra"]
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
[tool.uv]
no-index = true
find-links = ["wheels"]
"""
SHOW = "import extra, own, sys, trainprobe_client; print(extra.VERSION, own.TEXT, sys.prefix)"


def wheel(name, version, files=None, needs=""):
    info, content = f"{name}-{version}.dist-info", io.BytesIO()
    files = (files or {}) | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/RECORD": "",
    }
    with zipfile.ZipFile(content, "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
    return content.getvalue()


@pytest.fixture
def bare(tmp_path, monkeypatch):
    """An active environment that is not the worker's, and has no torch."""
    venv.create(folder := tmp_path / "env", symlinks=True)
    monkeypatch.chdir(write_tree(tmp_path / "project", {"train.py": ""}))
    monkeypatch.setenv("PATH", f"{folder}/bin:/usr/bin:/bin")
    return folder


@pytest.fixture
def elsewhere(tmp_path, monkeypatch):
    """A project on a machine that has no worker."""
    need_program("uv")
    files = {
        f"wheels/extra-{n}-py3-none-any.whl": wheel("extra", n, {"extra.py": f"VERSION = {n}"})
        for n in (1, 2)
    }
    files |= {"pyproject.toml": PYPROJECT, "backend.py": BACKEND, "src/own.py": "TEXT = 'old'"}
    files["own-1-py3-none-any.whl"] = wheel("own", 1, needs="Requires-Dist: extra\n")
    monkeypatch.chdir(write_tree(tmp_path / "project", files))
    monkeypatch.setattr("trainprobe_client.bundle.machine_id", lambda: "another")
    return tmp_path / "project"


def printed(laptop, *command):
    run = laptop.client.wait(laptop.client.launch(command).id)
    assert run.state == "succeeded", run.failure
    return laptop.client.logs(run.id).split()


def test_python_is_the_shells_whichever_started_the_worker(laptop, bare):
    write_tree(bare.parent / "project", {"requirements.txt": "never-built"})
    show = "import sys; print(sys.prefix)"
    assert printed(laptop, "sh", "-c", f"python -c '{show}'") == [str(bare)]
    (bare / "bin/python").unlink()
    (bare / "bin/python3").unlink()
    (bare / "bin/python3").symlink_to(os.path.realpath(sys.executable))
    os.environ["PATH"] = str(bare / "bin")
    assert printed(laptop, "python", "-c", show) == [str(bare)]


def test_only_the_short_form_leaves_a_shell_that_has_no_torch(bare):
    short, full = tp.Script("train.py"), tp.Script.from_command("python train.py")
    assert (short.resolved()[0], full.resolved()[0]) == (sys.executable, f"{bare}/bin/python")
    assert gather(short)[0].reference.origin.shell == {}
    assert gather(full)[0].reference.origin.shell["PATH"].startswith(str(bare))
    (next(bare.glob("lib/*/site-packages")) / "torch.py").touch()
    assert short.resolved()[0] == f"{bare}/bin/python"
    assert gather(short)[0].reference.origin == Bundle.around(None).reference.origin


def test_an_environment_is_built_once_per_requirements_and_runs_the_latest_code(laptop, elsewhere):
    write_tree(elsewhere, {"requirements.txt": "-r pins.txt\n-e .", "pins.txt": "extra==1"})
    version, text, first = printed(laptop, "python", "-c", SHOW)
    assert (version, text) == ("1", "old")
    write_tree(elsewhere, {"src/own.py": "TEXT = 'new'"})
    assert printed(laptop, "python", "-c", SHOW) == ["1", "new", first]
    write_tree(elsewhere, {"pins.txt": "extra==2"})
    assert printed(laptop, "python", "-c", SHOW)[0] == "2"


@pytest.mark.full
def test_a_lock_file_is_followed_and_uv_run_uses_that_environment(laptop, elsewhere):
    subprocess.run(["uv", "lock", "--resolution", "lowest"], check=True)
    write_tree(elsewhere, {"requirements.txt": "extra==2"})
    version, _, prefix = printed(laptop, "uv", "run", "-q", "python", "-c", SHOW)
    assert version == "1" and prefix.startswith(str(laptop.home))


def test_a_failed_build_gives_uvs_error(laptop, elsewhere):
    write_tree(elsewhere, {"requirements.txt": "extra==3", "train.py": ""})
    run = laptop.client.wait(laptop.client.submit("train.py", tp.LrRange()).id)
    assert run.failure.cause.startswith("uv could not build the environment of requirements.txt")
    assert "no version of extra==3" in run.failure.cause


@pytest.mark.full
def test_a_build_can_be_cancelled(laptop, elsewhere):
    write_tree(elsewhere, {"requirements.txt": "-e .", "hang": ""})
    run_id = laptop.client.launch("true").id
    eventually(lambda: "Building" in laptop.client.get(run_id).activity)
    laptop.client.cancel(run_id)
    assert laptop.client.wait(run_id, 60).state == "cancelled"
