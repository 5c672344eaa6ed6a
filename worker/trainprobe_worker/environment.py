"""The variables that a job process gets."""

import os

from trainprobe_worker.devices import Device
from trainprobe_worker.settings import WorkerSettings


def job_environment(settings: WorkerSettings, device: Device) -> dict[str, str]:
    """The worker's own, less everything about the server, the database and the broker."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("TRAINPROBE_", "CELERY_")) or name == "TRAINPROBE_CACHE_GB"
    }
    environment["TRAINPROBE_HOME"] = str(settings.home.absolute())
    environment["PYTHONIOENCODING"] = "utf-8:backslashreplace"
    if settings.data:
        environment["TRAINPROBE_DATA"] = str(settings.data.absolute())
    if device.uuid is not None:
        environment["CUDA_VISIBLE_DEVICES"] = device.uuid
    return environment
