"""All the checks, the quick ones first."""

from collections.abc import Iterator

from trainprobe import OptionError
from trainprobe_worker.devices import other_device
from trainprobe_worker.doctor.disks import check_disks
from trainprobe_worker.doctor.result import Result
from trainprobe_worker.doctor.server import check_server
from trainprobe_worker.doctor.training import check_training
from trainprobe_worker.environment import JobEnvironment
from trainprobe_worker.settings import WorkerSettings


def run_checks(settings: WorkerSettings) -> Iterator[Result]:
    yield from check_server(settings)
    job = JobEnvironment(settings, other_device(settings))
    try:
        job.check()
    except OptionError as error:
        yield Result("python", "failed", str(error))
        yield Result("the rest", "skipped", "It needs a Python that can run jobs.")
        return
    user = f", as the user {job.user.pw_name}" if job.user else ""
    yield Result("python", "ok", f"A job with no Python of its own gets {job.python}{user}.")
    yield from check_disks(job)
    yield from check_training(settings)
