"""Checks the driver, and runs a tiny checkup on each device that would get a slot."""

import shlex
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from trainprobe import OptionError
from trainprobe.commands.console_failure import explain_exit
from trainprobe.commands.crashes import cause_of_exit
from trainprobe_worker.devices import Device, fallback_device, list_gpus, unavailable_reason
from trainprobe_worker.doctor.result import CheckResult
from trainprobe_worker.environment import JobEnvironment
from trainprobe_worker.settings import WorkerSettings

_PCI_DEVICES = Path("/sys/bus/pci/devices")
_NVIDIA, _DISPLAY = "0x10de", "0x03"
_TIMEOUT_SECONDS = 180


def check_training(settings: WorkerSettings) -> Iterator[CheckResult]:
    try:
        gpus, problems = list_gpus(settings.gpus)
    except OptionError as error:
        gpus, problems = [], [str(error)]
    yield _check_driver(settings, gpus, problems)
    jobs = [JobEnvironment(settings, device) for device in gpus or [fallback_device(settings)]]
    with ThreadPoolExecutor() as threads:
        yield from threads.map(_check_device, jobs)


def _check_driver(settings: WorkerSettings, gpus: list[Device], problems: list[str]) -> CheckResult:
    if problems and gpus:
        return CheckResult("driver", "warning", f"{' '.join(problems)} Check `nvidia-smi`.")
    if problems:
        return CheckResult("driver", "failed", " ".join(problems))
    if gpus:
        return CheckResult("driver", "ok", f"It shows {', '.join(gpu.slot for gpu in gpus)}.")
    if settings.gpus == "none":
        return CheckResult("driver", "skipped", "The worker uses no GPU (--gpus none).")
    if _has_nvidia_card():
        message = (
            "This machine has an NVIDIA card, but jobs cannot see it. Install the driver, and "
            "unset CUDA_VISIBLE_DEVICES. Under compose, add docker-compose.gpu.yml."
        )
        return CheckResult("driver", "failed", message)
    return CheckResult("driver", "skipped", "This machine has no NVIDIA GPU.")


def _has_nvidia_card() -> bool:
    return any(
        vendor.read_text().startswith(_NVIDIA)
        and vendor.with_name("class").read_text().startswith(_DISPLAY)
        for vendor in _PCI_DEVICES.glob("*/vendor")
    )


def _check_device(job: JobEnvironment) -> CheckResult:
    device = job.device
    # The checkup could take the last of the memory from someone's training.
    if use := unavailable_reason(device, job.settings):
        use = use.replace(" outside the queue", "")
        return CheckResult(device.slot, "skipped", f"It is {use}. Check again when it is idle.")
    if device.kind == "cuda" and isinstance(reason := job.try_gpu(), str):
        return CheckResult(device.slot, "failed", reason)
    began = time.monotonic()
    command = [job.python, "-P", "-m", "trainprobe_worker.doctor.tiny_checkup", device.kind]
    if problem := _run_checkup(command, job):
        message = (
            f"A checkup failed: {problem.rstrip('.')}. If `nvidia-smi` shows no fault, install "
            f"torch again. `{shlex.join(command)}` prints the whole error."
        )
        return CheckResult(device.slot, "failed", message)
    seconds = time.monotonic() - began
    return CheckResult(device.slot, "ok", f"{device.description} ran a checkup in {seconds:.0f} s.")


def _run_checkup(command: list[str], job: JobEnvironment) -> str | None:
    """Run the checkup's command as a job would, and return the cause if it fails."""
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=_TIMEOUT_SECONDS, **job.popen_options
        )
    except subprocess.TimeoutExpired:
        return f"it had not ended after {_TIMEOUT_SECONDS} s"
    if done.returncode < 0:
        return cause_of_exit(done.returncode)
    return explain_exit(done.returncode, done.stderr).cause if done.returncode else None
