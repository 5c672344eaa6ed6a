"""`trainprobe doctor`, with a real server and workspace. GPUs are those of a fake NVML."""

import re
import shutil
from types import SimpleNamespace

import pytest

from tests.support import fake_nvml, free_port
from tests.support.api import sqlite_only
from tests.support.service import cli
from trainprobe_client import gpus
from trainprobe_worker.devices import Device
from trainprobe_worker.doctor import disks, training
from trainprobe_worker.doctor.server import check_server
from trainprobe_worker.environment import JobEnvironment
from trainprobe_worker.settings import WorkerSettings


@pytest.fixture(autouse=True)
def roomy_machine_with_two_gpus(monkeypatch):
    two = [{"uuid": "GPU-0", "gb": 0, "percent": 0}, {"uuid": "GPU-1", "gb": 9, "percent": 99}]
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(gpus, "pynvml", fake_nvml)
    monkeypatch.setattr(fake_nvml, "_gpus", lambda: two)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=50e9))


def by_subject(results):
    return {each.subject: f"{each.state}: {each.message}" for each in results}


@pytest.mark.full
@sqlite_only
def test_a_healthy_machine_runs_a_real_checkup(server, monkeypatch):
    monkeypatch.setenv("TRAINPROBE_TOKEN", server.worker_token)
    done = cli("doctor", "--gpus", "none")
    passed = re.findall(r"^ok +(.+?)  ", done.stdout, re.MULTILINE)
    assert passed == ["server", "file store", "python", "shared memory", "workspace", "cpu"]
    assert done.returncode == 0 and not list(server.settings.home.glob("doctor-*"))


@sqlite_only
def test_each_failure_has_its_remedy_and_hides_no_other(server, monkeypatch, tmp_path):
    (server.settings.home / "files").write_text("in the way")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=64e6))
    monkeypatch.setenv("TRAINPROBE_DATA", str(tmp_path / "absent"))
    done = cli("doctor", "--python", fake_nvml.python_with_cuda(tmp_path, error="Get cu126."))
    for line in [
        "ok +server",
        "failed +file store +The server could not write.*TRAINPROBE_FILES_URL",
        "failed +shared memory .* 64 MB .*--shm-size",
        "warning +workspace .*TRAINPROBE_HOME",
        "failed +data .*TRAINPROBE_DATA",
        "failed +gpu0 .*Get cu126",
        r"skipped +gpu1 +It is in use \(9.0 GB, 99%\)",
    ]:
        assert re.search(f"^{line}", done.stdout, re.MULTILINE), done.stdout
    assert (done.returncode, done.stderr) == (1, "4 checks failed.\n")


@sqlite_only
def test_a_server_that_is_down_or_refuses_the_token_fails(server):
    closed_port = f"127.0.0.1:{free_port()}"
    results = by_subject(
        check_server(WorkerSettings(token="wrong", broker_url=f"redis://{closed_port}"))
    )
    assert re.match("failed: .*Get a new one", results["server"])
    assert re.match("warning: .*TRAINPROBE_BROKER_URL", results["broker"])
    results = by_subject(check_server(WorkerSettings(url=f"http://{closed_port}")))
    assert re.match("failed: .*Is it running", results["server"])
    results = by_subject(check_server(WorkerSettings(token=server.add_user("v", "viewer"))))
    assert [line.split(":")[0] for line in results.values()] == ["ok", "skipped"]


def test_a_checkup_that_fails_on_a_gpu_gives_its_error(tmp_path):
    python = tmp_path / "python"
    python.write_text(
        '#!/bin/sh\ncase "$*" in *cuda_check*) echo {}; exit;; esac\nprintf >&2 '
        '\'Traceback (most recent call last):\\n  File "a.py", line 1, in a\\n'
        "RuntimeError: No cuDNN on %s\\n' $CUDA_VISIBLE_DEVICES; exit 1"
    )
    python.chmod(0o755)
    results = by_subject(training.check_training(WorkerSettings(python=str(python))))
    assert re.match("failed: .*No cuDNN on GPU-0.*install torch again", results["gpu0"])


def test_a_card_with_no_driver_fails(monkeypatch, tmp_path):
    (card := tmp_path / "0000:01:00.0").mkdir()
    (card / "vendor").write_text("0x10de\n"), (card / "class").write_text("0x030200\n")
    monkeypatch.setattr(training, "_PCI_DEVICES", tmp_path)
    monkeypatch.setattr(fake_nvml, "_gpus", list)
    driver = next(training.check_training(WorkerSettings()))
    assert driver.state == "failed" and "Install the driver" in driver.message


def test_a_data_folder_that_cannot_be_made_fails(tmp_path):
    (tmp_path / "file").touch()
    settings = WorkerSettings(home=tmp_path / "file" / "home")
    job = JobEnvironment(settings, Device(slot="cpu", kind="cpu", description="CPU"))
    assert re.match("failed: .*TRAINPROBE_HOME", by_subject(disks.check_disks(job))["workspace"])
