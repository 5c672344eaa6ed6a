"""Sharing a machine: GPUs, pausing, and what a job may see."""

import json
import os
import shutil
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

import pytest

from tests.support import ROOT, eventually, fake_nvml
from tests.support.api import sqlite_only
from tests.support.service import TOKEN, clean_environment, cli, trainprobe
from tests.support.team import WORKER_TOKEN
from tests.support.toys import SOURCE, codes
from trainprobe_client.gpus import read_gpus

pytestmark = sqlite_only


def test_a_slot_waits_while_its_gpu_is_used_outside_the_queue(workers):
    nvml = fake_nvml.install(workers.folder / "nvml", (0, 0), (9, 0))
    python = fake_nvml.python_with_cuda(workers.folder)
    workers.start_worker("--gpus", "1", "--python", python, variables=nvml)
    source = "import os; print(os.environ['CUDA_VISIBLE_DEVICES'])\n" + SOURCE
    run_id = workers.submit_source(source, fields={"device": "cuda", "min_gpu_memory": 20})

    eventually(
        lambda: "outside the queue (9.0 GB, 0%)" in workers.client.get(run_id).waiting.reason
    )
    fake_nvml.install(workers.folder / "nvml", (0, 0), (0.5, 95))
    eventually(lambda: "(0.5 GB, 95%)" in workers.client.get(run_id).waiting.reason)
    fake_nvml.install(workers.folder / "nvml", (0, 0), (0.6, 8))  # a desktop's display

    run = workers.client.wait(run_id)  # the GPU is not really there, and the CPU must not stand in
    assert "Device `cuda` cannot be used" in run.failure.cause
    assert workers.client.logs(run_id) == "GPU-1abc\n"


@pytest.mark.full
def test_a_paused_slot_hands_its_run_back_and_a_draining_one_finishes_it(workers):
    workers.start_worker("--name", "node")
    environment = clean_environment(url=workers.url, token=TOKEN)
    run_id = workers.training(steps=100)

    assert cli("slots", "pause", "node", env=environment).stdout == "node/cpu0 is paused.\n"
    assert "is paused" in eventually(lambda: workers.client.get(run_id).waiting).reason
    cli("slots", "resume", "node/cpu0", env=environment)
    eventually(lambda: workers.client.get(run_id).attempt == 2)
    following = workers.submit_source(SOURCE)
    cli("slots", "drain", "node", env=environment)

    workers.assert_completed(run_id, attempts=2, steps=100)
    assert f"{following}  1" in cli("slots", env=environment).stdout


def test_a_job_gets_only_the_variables_asked_for_and_cannot_print_secrets(workers):
    variables = {"HUB_TOKEN": "very-secret", "HUB_URL": "plain", "PRIVATE": "x"}
    worker = workers.start_worker(
        "--pass-env", "HUB_*,TRAINPROBE_*", variables=variables, log_format="json"
    )
    source = "from os import environ; import json; print(json.dumps(dict(environ)))\n"
    source += "raise OSError(environ['HUB_TOKEN'])"
    run = workers.client.wait(workers.submit_source(source))

    seen = json.loads(workers.client.logs(run.id))
    assert (seen["HUB_TOKEN"], seen["HUB_URL"]) == ("[masked]", "plain")
    assert not seen.keys() & {"PRIVATE", "TRAINPROBE_TOKEN", "TRAINPROBE_URL"}
    assert "very-secret" not in run.model_dump_json() and "[masked]" in run.failure.cause
    assert run.id in {json.loads(line).get("run") for line in worker.log.read_text().splitlines()}


def test_a_worker_checks_its_gpus_and_its_interpreter_at_start(workers):
    venv.create(workers.folder / "bare", symlinks=True)
    environment = clean_environment(url=workers.url, token=WORKER_TOKEN, home=workers.folder)
    for flags, words in {
        ("--python", workers.folder / "bare/bin/python"): "No module named 'trainprobe'",
        ("--python", "/nowhere"): "cannot be started",
        ("--gpus", "7"): "There is no GPU `7`",
    }.items():
        done = trainprobe("worker", *flags, env=environment)
        assert done.returncode == 1 and words in done.stderr


@pytest.mark.full
@pytest.mark.skipif(os.geteuid() != 0, reason="only root can start jobs as another user")
def test_a_job_of_another_user_and_interpreter_cannot_read_the_supervisors_token(workers):
    python = f"/usr/bin/python{sys.version_info.major}.{sys.version_info.minor}"
    libraries = Path(sysconfig.get_path("purelib"))
    if not Path(python).exists() or not all(p.stat().st_mode & 1 for p in libraries.parents):
        pytest.skip("needs a system Python of this version, and a checkout that anyone can read")
    path = os.pathsep.join(
        map(str, [libraries, *(ROOT / n for n in ("probes", "common", "client", "worker"))])
    )
    home = Path(tempfile.mkdtemp())
    home.chmod(0o755)
    source = """\
import os, sys
print(os.getuid(), sys.executable)
open("written", "w").close()
try:
    open(f"/proc/{os.getppid()}/environ").read()
except PermissionError:
    print("refused")
"""
    try:
        workers.start_worker(
            "--python", python, variables={"PYTHONPATH": path}, job_user="nobody", home=home
        )
        run = workers.client.wait(workers.submit_source(source + SOURCE), 120)
        assert run.state == "succeeded", run.failure
        assert workers.client.logs(run.id) == f"65534 {python}\nrefused\n"
    finally:
        workers.close()
        shutil.rmtree(home)


@pytest.mark.gpu
def test_a_real_gpu_is_found_and_used(workers):
    workers.start_worker("--gpus", read_gpus()[0].uuid, busy_gpu_gb=1000, busy_gpu_percent=100)
    run = workers.client.wait(workers.submit_source(SOURCE, fields={"device": "cuda"}))
    assert read_gpus()[0].name in workers.client.report(run.id).device


@pytest.mark.full
def test_a_free_slot_trains_a_searchs_trials_and_leaves_when_it_ends(workers, tmp_path):
    # The job that starts first is the search. It waits until the other has begun a trial.
    first, helped = (str(tmp_path / name) for name in ("first", "helped"))
    source = SOURCE.replace("train=train,", "train=train, steps=2000,").replace(
        "        time.sleep(pause)\n",
        f"        if len(calls) == 1 and not os.path.exists({first!r}):\n"
        f"            calls.append('search'), open({first!r}, 'w')\n"
        f"        if 'search' not in calls and len(calls) > 3: open({helped!r}, 'w')\n"
        f"        if len(calls) > 30 and not os.path.exists({helped!r}): time.sleep(0.5)\n",
    )
    workers.start_worker("--cpu-slots", "2", share_seconds=0)

    def slots():
        return workers.http.get("/api/v1/workers").json()["slots"]

    eventually(lambda: len(slots()) == 2)
    run = workers.client.wait(workers.submit_source(source, kind="lr-search", budget=0.5), 200)
    assert run.state == "succeeded" and 0.3 < run.values["spent"] <= 0.5
    assert Path(helped).exists()
    assert "helper_failed" not in codes(workers.client.report(run.id))
    eventually(lambda: not any(slot["run"] for slot in slots()))
    assert workers.client.list().total == 1
