"""The worker of one machine: it runs a process for each slot, and restarts any that dies."""

import contextlib
import logging
import subprocess
import sys
import threading
import time

from pydantic import BaseModel

from trainprobe_worker.devices import Device, find_devices
from trainprobe_worker.environment import JobEnvironment
from trainprobe_worker.settings import WorkerSettings

log = logging.getLogger(__name__)
#: How long a stopping slot has to return its probe to the queue.
STOP_SECONDS = 1.6


def command_stop_seconds(settings: WorkerSettings) -> float:
    """Return how long a slot with a launched job may take to stop: to save, and then to upload."""
    return STOP_SECONDS + 2 * settings.save_seconds


class SlotPlan(BaseModel):
    """A slot's configuration. It is sent on standard input, to keep credentials out of `ps`."""

    settings: WorkerSettings
    device: Device
    probes: list[str]
    #: All of the machine's devices, since a command may take several.
    devices: list[Device] = []

    def gpu_uuids(self, other_slots: list[str]) -> list[str]:
        """Return the GPU UUIDs of a job that holds this slot and `other_slots`."""
        names = [self.device.slot, *other_slots]
        return [each.uuid for each in self.devices if each.slot in names and each.uuid]


def plan_slots(settings: WorkerSettings) -> list[SlotPlan]:
    """Find the devices, and check that jobs can run at all."""
    probes = JobEnvironment(settings, Device(slot="cpu", kind="cpu", description="CPU")).check()
    devices = find_devices(settings, lambda gpu: JobEnvironment(settings, gpu).try_gpu())
    return [
        SlotPlan(settings=settings, device=device, probes=probes, devices=devices)
        for device in devices
    ]


def serve(plans: list[SlotPlan], stopping: threading.Event) -> None:
    """Run the slots until `stopping` is set, and then stop them."""
    names = ", ".join(plan.device.slot for plan in plans)
    log.info("Working for %s with %s", plans[0].settings.url, names)
    slots = [_start(plan) for plan in plans]
    try:
        while not stopping.wait(2):
            for index, plan in enumerate(plans):
                if (code := slots[index].poll()) is not None:
                    log.warning("Slot %s ended with status %d; restarting", plan.device.slot, code)
                    _ask_to_stop(slots[index])
                    slots[index] = _start(plan)
    finally:
        deadline = time.monotonic() + command_stop_seconds(plans[0].settings) + 0.2
        for slot in slots:
            _ask_to_stop(slot)
        for slot in slots:
            with contextlib.suppress(subprocess.TimeoutExpired):
                slot.wait(deadline - time.monotonic())
            slot.kill()
            slot.wait()


def _start(plan: SlotPlan) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-P", "-m", "trainprobe_worker.slot"]
    # In a new session, Ctrl-C reaches only this process, which then stops the slots in order.
    slot = subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, start_new_session=True)
    assert slot.stdin
    slot.stdin.write(plan.model_dump_json().encode() + b"\n")
    return slot


def _ask_to_stop(slot: subprocess.Popen[bytes]) -> None:
    assert slot.stdin
    slot.stdin.close()
