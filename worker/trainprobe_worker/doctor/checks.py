"""Runs all the checks, the quick ones first."""

from collections.abc import Iterator

from trainprobe import OptionError
from trainprobe_worker.devices import fallback_device
from trainprobe_worker.doctor.disks import check_disks
from trainprobe_worker.doctor.result import CheckResult
from trainprobe_worker.doctor.server import check_server
from trainprobe_worker.doctor.training import check_training
from trainprobe_worker.environment import JobEnvironment
from trainprobe_worker.settings import WorkerSettings


def run_checks(settings: WorkerSettings) -> Iterator[CheckResult]:
    yield from check_server(settings)
    job = JobEnvironment(settings, fallback_device(settings))
    try:
        job.check()
    except OptionError as error:
        yield CheckResult("python", "failed", str(error))
        yield CheckResult("the rest", "skipped", "It needs a Python that can run jobs.")
        return
    user = f", as the user {job.user.pw_name}" if job.user else ""
    yield CheckResult("python", "ok", f"By default, jobs run with {job.python}{user}.")
    yield from check_disks(job)
    yield from check_training(settings)
