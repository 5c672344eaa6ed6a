"""The devices of this machine, found without importing torch."""

import os
import platform

import pynvml
from pydantic import BaseModel


class Device(BaseModel):
    slot: str
    description: str
    #: GPUs go by UUID, because their numbers differ between CUDA, NVML and containers.
    uuid: str | None = None


def find_devices() -> list[Device]:
    """Each visible CUDA device; or else one slot, in which the job takes MPS or the CPU."""
    on_apple_silicon = (platform.system(), platform.machine()) == ("Darwin", "arm64")
    return _gpus() or [Device(slot="cpu0", description="MPS" if on_apple_silicon else "CPU")]


def _gpus() -> list[Device]:
    try:
        pynvml.nvmlInit()
        handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        gpus = [
            Device(
                slot=f"gpu{index}",
                description=pynvml.nvmlDeviceGetName(handle),
                uuid=pynvml.nvmlDeviceGetUUID(handle),
            )
            for index, handle in enumerate(handles)
        ]
    except pynvml.NVMLError:
        return []
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return gpus
    names = {name.strip() for name in visible.split(",")}
    return [gpu for index, gpu in enumerate(gpus) if names & {str(index), gpu.uuid}]
