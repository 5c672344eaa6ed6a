"""Read this machine's NVIDIA GPUs through NVML. A machine with no driver has none."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pynvml

_DRIVER = Path("/proc/driver/nvidia")


class Gpu(NamedTuple):
    number: int
    uuid: str
    name: str
    #: The total and used memory are both 0 where NVML cannot read them, as with unified memory or
    #: MIG.
    total_gb: float
    used_gb: float
    #: Utilization: the share of NVML's last sample period in which a kernel was running.
    percent: float


def read_gpus() -> list[Gpu]:
    """Return the GPUs that `CUDA_VISIBLE_DEVICES` leaves visible."""
    return survey_gpus()[0]


def survey_gpus() -> tuple[list[Gpu], list[str]]:
    """Return the visible GPUs and a message for each NVML error. A missing driver is no error."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        absent = (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
        if error.value in absent and not _DRIVER.exists():
            return [], []
        return [], [
            f"NVML cannot start ({error}). See that `nvidia-smi` works: a driver's update needs "
            "a reboot, and a container needs NVIDIA's container toolkit and, under compose, "
            "docker-compose.gpu.yml."
        ]
    gpus: list[Gpu] = []
    problems: list[str] = []
    with _collect_error(problems, "count the GPUs"):
        for number in range(pynvml.nvmlDeviceGetCount()):
            # One lost GPU must not hide the others.
            with _collect_error(problems, f"read GPU {number}"):
                gpus.append(_read_gpu(number, problems))
    pynvml.nvmlShutdown()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return [gpu for gpu in gpus if visible is None or is_among(gpu, visible)], problems


def is_among(gpu: Gpu, names: str) -> bool:
    """Return whether a comma-separated list names this GPU, by its number or a UUID prefix."""
    return any(
        name == str(gpu.number) or (name.startswith("GPU-") and gpu.uuid.startswith(name))
        for name in map(str.strip, names.split(","))
    )


def _read_gpu(number: int, problems: list[str]) -> Gpu:
    handle, total, used, percent = pynvml.nvmlDeviceGetHandleByIndex(number), 0, 0, 0
    with _collect_error(
        problems, f"read the memory of GPU {number}, so other users of it go unseen"
    ):
        memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
        total, used = memory.total, memory.used
    with contextlib.suppress(pynvml.NVMLError):  # not every GPU reports its utilization
        percent = pynvml.nvmlDeviceGetUtilizationRates(handle).gpu
    uuid, name = pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle)
    return Gpu(number, uuid, name, total / 1e9, used / 1e9, percent)


@contextlib.contextmanager
def _collect_error(problems: list[str], task: str) -> Iterator[None]:
    try:
        yield
    except pynvml.NVMLError as error:
        problems.append(f"NVML cannot {task} ({error}).")
