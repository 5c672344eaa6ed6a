"""Starting a script once, to learn what its real run would be."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from trainprobe.errors import WorkloadError
from trainprobe.scripts.knobs import Knob, Knobs
from trainprobe.scripts.loop.first_steps import NO_OPTIMIZER, STEPS, FirstSteps
from trainprobe.scripts.loop.hand_loop import HandLoop, rehearse
from trainprobe.scripts.loop.watcher import Watcher
from trainprobe.scripts.real_run import RealRun
from trainprobe.scripts.refusals import before_training
from trainprobe.scripts.sandbox.process import Ended, Process
from trainprobe.scripts.trainers import Trainers
from trainprobe.words import counted
from trainprobe.workloads.script import Script
from trainprobe.workloads.workload import Workload


@dataclass(frozen=True, kw_only=True)
class Survey:
    run: RealRun
    knobs: list[Knob]
    other_flags: list[Knob]
    #: A Trainer gives a workload, which can be used for as long as the script stays paused.
    training: Workload | HandLoop


@contextmanager
def survey(script: Script, seed: int, *, quiet: bool) -> Iterator[Survey]:
    with Process(script, seed, quiet=quiet) as process:
        knobs, trainers, watcher = Knobs(process), Trainers(process), Watcher(process)
        first = watcher.handler = FirstSteps(watcher, testing=True)
        try:
            process.resume()
        except Ended as end:
            raise _refusal(process, first, end.error) from end.error
        found = knobs.found()
        if trainers.describe:
            watcher.stop_watching()
            process.overlay.is_training = True
            workload, run = trainers.describe()
            yield Survey(run=run, knobs=found, other_flags=knobs.others, training=workload)
        else:
            loop = rehearse(watcher, first, found)
            yield Survey(run=loop.run, knobs=found, other_flags=knobs.others, training=loop)


def _refusal(process: Process, first: FirstSteps, error: BaseException | None) -> Exception:
    steps = len(first.steps) - 1
    if error is None and steps:
        return WorkloadError(
            f"{process.file.name} ended after {counted(steps, 'step')}, and a probe needs "
            f"{STEPS} to understand it. Give it the arguments of the real run."
        )
    if error is None and first.steps[0].backwards:
        return WorkloadError(NO_OPTIMIZER)
    return before_training(process, error, again=False)
