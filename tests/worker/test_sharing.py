"""A job stays on its own GPUs, and off the ports of the jobs beside it."""

import os
import socket
import subprocess
import sys

import pytest

from trainprobe.hook import sharing
from trainprobe.hook.startup import SITE_FOLDER

JOB = {
    "PATH": os.environ["PATH"],
    "PYTHONPATH": SITE_FOLDER,
    sharing.VARIABLE: "GPU-c,GPU-d",
    "CUDA_VISIBLE_DEVICES": "GPU-c,GPU-d",
}
# What CUDA would read, which is not always what `os.environ` holds.
SHOW = "import os; os.system('echo $CUDA_VISIBLE_DEVICES')"


def run(*words, **variables):
    done = subprocess.run(words, env=JOB | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_indices_refer_to_the_jobs_gpus_however_they_are_set():
    code = f"""{SHOW}
os.environ['CUDA_VISIBLE_DEVICES'] = '0'; {SHOW}
os.environ.update(CUDA_VISIBLE_DEVICES='4,5,6'); {SHOW}
os.environ.pop('CUDA_VISIBLE_DEVICES'); {SHOW}
"""
    seen = run(sys.executable, "-c", code, CUDA_VISIBLE_DEVICES="1")
    assert seen == ["GPU-d", "GPU-c", "GPU-c,GPU-d", "GPU-c,GPU-d"]
    assert run(sys.executable, "-c", code, **{sharing.VARIABLE: ""}) == []


def test_deepspeed_is_given_indices_and_a_free_port(tmp_path):
    (launcher := tmp_path / "deepspeed/launcher").mkdir(parents=True)
    (launcher / "runner.py").write_text(
        "from argparse import Namespace\n"
        "def parse_args(): return Namespace(hostfile='absent', master_port=29500)"
    )
    code = f"from deepspeed.launcher.runner import *; print(parse_args().master_port); {SHOW}"
    port, gpus = run(sys.executable, "-uc", code, PYTHONPATH=f"{SITE_FOLDER}:{tmp_path}")
    assert port != "29500" and gpus == "0,1"


@pytest.mark.full
def test_torchrun_avoids_a_port_that_another_job_has():
    with socket.create_server(("127.0.0.1", 0)) as other:
        taken = str(other.getsockname()[1])
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--master-port", taken]
        [port] = run(*torchrun, "--no-python", "sh", "-c", "echo $MASTER_PORT")
    assert port != taken
