"""This machine's NVIDIA GPUs as NVML shows them. With no driver there are none."""

import contextlib
import os
from typing import NamedTuple

import pynvml


class Gpu(NamedTuple):
    number: int
    uuid: str
    name: str
    total_gb: float
    used_gb: float
    #: How much of the last moment a kernel was running.
    percent: float


def read_gpus() -> list[Gpu]:
    """Those that `CUDA_VISIBLE_DEVICES` leaves visible."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return []
    gpus = []
    try:
        for number in range(pynvml.nvmlDeviceGetCount()):
            with contextlib.suppress(pynvml.NVMLError):  # one lost GPU must not hide the others
                gpus.append(_read(number))
    finally:
        pynvml.nvmlShutdown()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return gpus if visible is None else [gpu for gpu in gpus if is_among(gpu, visible)]


def is_among(gpu: Gpu, names: str) -> bool:
    """By number, or by the start of its UUID, in a list with commas."""
    return any(
        name == str(gpu.number) or (name.startswith("GPU-") and gpu.uuid.startswith(name))
        for name in map(str.strip, names.split(","))
    )


def _read(number: int) -> Gpu:
    handle = pynvml.nvmlDeviceGetHandleByIndex(number)
    memory, percent = pynvml.nvmlDeviceGetMemoryInfo(handle), 0
    with contextlib.suppress(pynvml.NVMLError):  # not every GPU tells
        percent = pynvml.nvmlDeviceGetUtilizationRates(handle).gpu
    uuid, name = pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle)
    return Gpu(number, uuid, name, memory.total / 1e9, memory.used / 1e9, percent)
