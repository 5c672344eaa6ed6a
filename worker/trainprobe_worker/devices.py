"""The devices of this machine, found without importing torch."""

import platform

from pydantic import BaseModel

from trainprobe import OptionError
from trainprobe_client.gpus import is_among, read_gpus
from trainprobe_common.schemas import DeviceKind
from trainprobe_worker.settings import WorkerSettings


class Device(BaseModel):
    slot: str
    kind: DeviceKind
    description: str
    memory_gb: float = 0
    #: GPUs go by UUID, because their numbers differ between CUDA, NVML and containers.
    uuid: str = ""


def find_devices(settings: WorkerSettings) -> list[Device]:
    """A slot for each chosen GPU. With none, and no CPU slots asked for, one for MPS or the CPU."""
    gpus = [] if settings.gpus == "none" else read_gpus()
    if settings.gpus not in ("all", "none"):
        for name in settings.gpus.split(","):
            if not any(is_among(gpu, name) for gpu in gpus):
                there = ", ".join(f"{gpu.number} ({gpu.name})" for gpu in gpus) or "none"
                raise OptionError(
                    f"There is no GPU `{name}`. This machine has: {there}. Check --gpus."
                )
        gpus = [gpu for gpu in gpus if is_among(gpu, settings.gpus)]
    devices = [
        Device(
            slot=f"gpu{g.number}",
            kind="cuda",
            description=g.name,
            memory_gb=g.total_gb,
            uuid=g.uuid,
        )
        for g in gpus
    ]
    if (
        not devices
        and settings.gpus == "all"
        and (platform.system(), platform.machine()) == ("Darwin", "arm64")
    ):
        devices.append(Device(slot="mps", kind="mps", description="Apple GPU"))
    cpu_slots = int(not devices) if settings.cpu_slots is None else settings.cpu_slots
    devices += [Device(slot=f"cpu{n}", kind="cpu", description="CPU") for n in range(cpu_slots)]
    if not devices:
        raise OptionError("This worker would have no slot: there is no GPU, and --cpu-slots is 0.")
    return devices


def outside_use(device: Device, settings: WorkerSettings) -> str | None:
    """Why an idle slot's GPU cannot be used now, if it cannot.

    By memory and utilisation, since process ids differ in containers. A desktop's display stays
    under both thresholds.
    """
    if device.kind != "cuda":
        return None
    gpu = next((gpu for gpu in read_gpus() if gpu.uuid == device.uuid), None)
    if gpu is None:
        return "cut off from its GPU"
    if gpu.used_gb > settings.busy_gpu_gb or gpu.percent > settings.busy_gpu_percent:
        return f"in use outside the queue ({gpu.used_gb:.1f} GB, {gpu.percent:.0f}%)"
    return None
