"""Finds this machine's devices without importing torch."""

import logging
import os
import platform
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from pydantic import BaseModel

from trainprobe import OptionError
from trainprobe_client.gpus import is_among, read_gpus, survey_gpus
from trainprobe_common.schemas import DeviceKind
from trainprobe_worker.settings import WorkerSettings

log = logging.getLogger(__name__)
_MIG = "MIG-"


class Device(BaseModel):
    """The device of one slot. A slot runs one job at a time."""

    slot: str
    kind: DeviceKind
    description: str
    memory_gb: float = 0
    #: GPUs are identified by UUID, because their indices differ between CUDA, NVML and containers.
    uuid: str = ""


def find_devices(
    settings: WorkerSettings, try_gpu: Callable[[Device], Device | str]
) -> list[Device]:
    """Return a device for each slot: the chosen GPUs, or else MPS or the CPU, and any CPU slots.

    `try_gpu` returns the device as a job's torch sees it, or the reason that torch cannot use it.
    An unusable GPU is an error if `--gpus` names it. Otherwise it is left out with a warning.
    """
    listed, problems = list_gpus(settings.gpus)
    with ThreadPoolExecutor() as threads:
        tried = list(threads.map(try_gpu, listed))
    devices = [device for device in tried if isinstance(device, Device)]
    unusable = [reason for reason in tried if isinstance(reason, str)]
    if unusable and settings.gpus != "all":
        raise OptionError(unusable[0])
    for problem in problems + unusable:
        log.warning("%s", problem)
    cpu = "CPU (the GPU is unusable)" if (problems or unusable) and not devices else "CPU"
    if not devices and (other := fallback_device(settings)).kind == "mps":
        devices.append(other)
    cpu_slots = int(not devices) if settings.cpu_slots is None else settings.cpu_slots
    devices += [Device(slot=f"cpu{n}", kind="cpu", description=cpu) for n in range(cpu_slots)]
    if not devices:
        raise OptionError("This worker would have no slot: there is no GPU, and --cpu-slots is 0.")
    return devices


def fallback_device(settings: WorkerSettings) -> Device:
    """Return the device that jobs use where there is no NVIDIA GPU."""
    if settings.gpus == "all" and (platform.system(), platform.machine()) == ("Darwin", "arm64"):
        return Device(slot="mps", kind="mps", description="Apple GPU")
    return Device(slot="cpu", kind="cpu", description="CPU")


def list_gpus(chosen: str) -> tuple[list[Device], list[str]]:
    """Return the GPUs that the `--gpus` value selects, and any errors from NVML."""
    if chosen == "none":
        return [], []
    gpus, problems = survey_gpus()
    named = os.environ.get("CUDA_VISIBLE_DEVICES", "") if chosen == "all" else chosen
    names = [name.strip() for name in named.split(",")]
    if chosen != "all":
        for name in names:
            if not name.startswith(_MIG) and not any(is_among(gpu, name) for gpu in gpus):
                available = ", ".join(f"{gpu.number} ({gpu.name})" for gpu in gpus) or "none"
                why = " ".join(problems) or "Check --gpus."
                raise OptionError(f"There is no GPU `{name}`. This machine has: {available}. {why}")
        gpus = [gpu for gpu in gpus if is_among(gpu, chosen)]
    found = [(f"gpu{gpu.number}", gpu.name, gpu.total_gb, gpu.uuid) for gpu in gpus]
    instances = [name for name in names if name.startswith(_MIG)]
    found += [(f"mig{number}", uuid, 0, uuid) for number, uuid in enumerate(instances)]
    devices = [
        Device(slot=slot, kind="cuda", description=name, memory_gb=memory, uuid=uuid)
        for slot, name, memory, uuid in found
    ]
    return devices, problems


def unavailable_reason(device: Device, settings: WorkerSettings) -> str | None:
    """Return why an idle slot's GPU cannot be used now, or `None` if it can.

    Use by others is judged from memory and utilization, because process ids differ in containers. A
    desktop's display stays under both thresholds.
    """
    if device.kind != "cuda" or device.uuid.startswith(_MIG):
        return None
    gpu = next((gpu for gpu in read_gpus() if gpu.uuid == device.uuid), None)
    if gpu is None:
        return "cut off from its GPU"
    if gpu.used_gb > settings.busy_gpu_gb or gpu.percent > settings.busy_gpu_percent:
        return f"in use outside the queue ({gpu.used_gb:.1f} GB, {gpu.percent:.0f}%)"
    return None
