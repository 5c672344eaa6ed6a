"""The driver, and a real but tiny checkup on each device that would get a slot."""

import shlex
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from trainprobe import OptionError
from trainprobe.commands.console_failure import explain_exit
from trainprobe.commands.crashes import cause_of_exit
from trainprobe_worker.devices import Device, listed_gpus, other_device, outside_use
from trainprobe_worker.doctor.result import Result
from trainprobe_worker.environment import JobEnvironment
from trainprobe_worker.settings import WorkerSettings

_PCI_DEVICES = Path("/sys/bus/pci/devices")
_NVIDIA, _DISPLAY = "0x10de", "0x03"
_HUNG_SECONDS = 180


def check_training(settings: WorkerSettings) -> Iterator[Result]:
    try:
        gpus, problems = listed_gpus(settings.gpus)
    except OptionError as error:
        gpus, problems = [], [str(error)]
    yield _check_driver(settings, gpus, problems)
    jobs = [JobEnvironment(settings, device) for device in gpus or [other_device(settings)]]
    with ThreadPoolExecutor() as threads:
        yield from threads.map(_check_device, jobs)


def _check_driver(settings: WorkerSettings, gpus: list[Device], problems: list[str]) -> Result:
    if problems and gpus:
        return Result("driver", "warning", f"{' '.join(problems)} See what `nvidia-smi` says.")
    if problems:
        return Result("driver", "failed", " ".join(problems))
    if gpus:
        return Result("driver", "ok", f"It shows {', '.join(gpu.slot for gpu in gpus)}.")
    if settings.gpus == "none":
        return Result("driver", "skipped", "No GPU is asked for.")
    if _has_nvidia_card():
        message = (
            "This machine has an NVIDIA card, and jobs would not get it. Install the driver, and "
            "unset CUDA_VISIBLE_DEVICES. Under compose, add docker-compose.gpu.yml."
        )
        return Result("driver", "failed", message)
    return Result("driver", "skipped", "This machine has no NVIDIA GPU.")


def _has_nvidia_card() -> bool:
    return any(
        vendor.read_text().startswith(_NVIDIA)
        and vendor.with_name("class").read_text().startswith(_DISPLAY)
        for vendor in _PCI_DEVICES.glob("*/vendor")
    )


def _check_device(job: JobEnvironment) -> Result:
    device = job.device
    # The checkup could take the last of the memory from someone's training.
    if use := outside_use(device, job.settings):
        use = use.replace(" outside the queue", "")
        return Result(device.slot, "skipped", f"It is {use}. Check again when it is idle.")
    if device.kind == "cuda" and isinstance(refusal := job.try_gpu(), str):
        return Result(device.slot, "failed", refusal)
    began = time.monotonic()
    command = [job.python, "-P", "-m", "trainprobe_worker.doctor.tiny_checkup", device.kind]
    if problem := _problem_of(command, job):
        message = (
            f"A checkup failed: {problem.rstrip('.')}. If `nvidia-smi` shows no fault, install "
            f"torch again. `{shlex.join(command)}` prints the whole error."
        )
        return Result(device.slot, "failed", message)
    seconds = time.monotonic() - began
    return Result(device.slot, "ok", f"{device.description} ran a checkup in {seconds:.0f} s.")


def _problem_of(command: list[str], job: JobEnvironment) -> str | None:
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=_HUNG_SECONDS, **job.popen_options
        )
    except subprocess.TimeoutExpired:
        return f"it had not ended after {_HUNG_SECONDS} s"
    if done.returncode < 0:
        return cause_of_exit(done.returncode)
    return explain_exit(done.returncode, done.stderr).cause if done.returncode else None
