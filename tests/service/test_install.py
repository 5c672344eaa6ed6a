"""The product as users get it: installed, and far from the checkout."""

import json
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.support import ROOT
from tests.support.install import build_wheel, git_url
from tests.support.service import Laptop, trainprobe

pytestmark = pytest.mark.full


def install(folder, requirement):
    """Dependencies are borrowed from this environment, but not its link to the checkout."""
    venv.create(folder, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", "--no-deps"]
    subprocess.run([*pip, "--quiet", requirement], check=True)
    [site] = folder.glob("lib/*/site-packages")
    installed = {path.name for path in site.iterdir() if path.suffix != ".dist-info"}
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return [str(folder / "bin/trainprobe")], installed


def test_the_wheel_runs_the_main_job(tmp_path):
    command, installed = install(tmp_path / "venv", build_wheel(ROOT, tmp_path))
    assert len(installed) == 7 and all(name.startswith("trainprobe") for name in installed)

    with Laptop(tmp_path / "home", "--no-example", command=command) as laptop:
        arguments = ["submit", "lr-range", "fashion", "--json"]
        done = trainprobe(*arguments, cwd=tmp_path, env=laptop.env, command=command)
        assert 1e-3 < json.loads(done.stdout)["values"]["lr"] < 0.1
        for path in ("/", "/static/report/figure.js", "/static/plotly.min.js"):
            assert laptop.http.get(path).status_code == 200
        [job] = laptop.daemon.running("trainprobe_worker.slot")
        assert Path(job.cmdline()[0]).is_relative_to(tmp_path)


def test_an_install_from_a_git_url(tmp_path):
    command, _ = install(tmp_path / "venv", git_url(tmp_path / "repository"))
    done = trainprobe("run", "lr-range", "gpt", "-p", "width=16", cwd=tmp_path, command=command)
    assert "Try a peak learning rate" in done.stdout, done.stderr
