"""One probe of a script: make it a workload, run the probe, and answer with its command line."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from trainprobe.caching.store import Cache
from trainprobe.engine.randomness import seeded
from trainprobe.errors import OptionError
from trainprobe.options import Probe
from trainprobe.options.checkup import Checkup
from trainprobe.reporting import events
from trainprobe.scripts.advice import Adviser
from trainprobe.scripts.flags import batch_knob
from trainprobe.scripts.knobs import Knob
from trainprobe.scripts.loop.driver import Driver
from trainprobe.scripts.real_run import NO_VALIDATION, RealRun
from trainprobe.scripts.sandbox.overlay import real_disk
from trainprobe.scripts.survey import survey
from trainprobe.scripts.validation import can_score
from trainprobe.session import execute
from trainprobe.workloads.script import Script
from trainprobe.workloads.workload import Workload


@dataclass(kw_only=True)
class OpenScript:
    script: Script
    seed: int
    run: RealRun
    knobs: list[Knob]
    other_flags: list[Knob]
    #: Gone once the script has been closed, to make room for its next start.
    workload: Workload | None
    device: str

    def adviser(self, *, weight_decay: float | None) -> Adviser:
        return Adviser(
            script=self.script,
            seed=self.seed,
            run=self.run,
            knobs=self.knobs,
            weight_decay=weight_decay,
        )


@contextmanager
def open_script(
    script: Script, params: dict[str, Any], *, seed: int, device: str
) -> Iterator[OpenScript]:
    if params:
        raise OptionError(
            f"{script.path} is probed as a script, which takes no param `{min(params)}`. Give it "
            "its own arguments, after `--`; or define `def workload():` in it."
        )
    with seeded(seed), ExitStack() as stack:
        surveyed = stack.enter_context(survey(script, seed, quiet=False))
        run, knobs, workload = surveyed.run, surveyed.knobs, surveyed.training
        if not isinstance(workload, Workload):
            stack.close()
            driver = Driver(script, seed, workload)
            stack.callback(driver.close)
            workload = driver.workload()
        if workload.val is not None and not can_score(workload.train, workload.val):
            workload.val, run.evidence["validation"] = None, "its batches are unlike training's"
        if workload.val is None:
            run.findings.append(NO_VALIDATION)
        workload.data_version = script.command
        own = next(workload.model.parameters()).device
        if device != "auto" and torch.device(device).type != own.type:
            message = (
                f"The script chose to train on {own}, so it was probed there, not on {device}."
            )
            run.findings.append(
                events.Finding(code="script_device", severity="note", message=message)
            )
        opened = OpenScript(
            script=script,
            seed=seed,
            run=run,
            knobs=knobs,
            other_flags=surveyed.other_flags,
            workload=workload,
            device=str(own),
        )
        yield opened
        opened.workload = None


def execute_script(
    script: Script,
    probe: Probe,
    params: dict[str, Any],
    *,
    seed: int,
    device: str,
    cache: Cache | None,
    emit: Callable[[events.AnyEvent], None],
) -> None:
    """The recipe is held back until the script has been closed, and its command proved."""
    began = time.perf_counter()
    held: list[events.Recipe | events.Finished] = []

    def hold_back(event: events.AnyEvent) -> None:
        if isinstance(event, events.Recipe | events.Finished):
            held.append(event)
        else:
            emit(event)

    with open_script(script, params, seed=seed, device=device) as opened:
        if isinstance(probe, Checkup) and not batch_knob(opened.run, opened.knobs):
            # The rate must be right for the command, which could not change the batch size.
            probe = probe.model_copy(update={"keep_batch_size": True})
        execute(
            opened.workload,
            probe,
            {},
            seed=seed,
            device=opened.device,
            cache=cache,
            emit=relayed(opened, hold_back),
            project=script.project(),
            known=opened.run.findings,
        )
    for event in held:
        if isinstance(event, events.Recipe):
            emit(events.Progress(done=0, total=1, label="Trying the advised command"))
            recipe, findings = opened.adviser(weight_decay=probe.weight_decay).advise(event)
            for finding in findings:
                emit(finding)
            emit(recipe)
        else:
            cost = event.cost.model_copy(update={"seconds": time.perf_counter() - began})
            emit(events.Finished(cost=cost))


def relayed(
    opened: OpenScript, emit: Callable[[events.AnyEvent], None]
) -> Callable[[events.AnyEvent], None]:
    """Adds what was found in the script to a probe's events."""

    def relay(event: events.AnyEvent) -> None:
        with real_disk():  # whoever listens is no part of the script
            if isinstance(event, events.Started):
                emit(_started(event, opened))
                for finding in opened.run.findings:
                    emit(finding)
            else:
                emit(event)

    return relay


def _started(event: events.Started, opened: OpenScript) -> events.Started:
    run = opened.run
    found = {"schedule": run.schedule, "clip": run.clip, "precision": run.precision}
    workload = {"command": opened.script.command} | event.workload | found
    return event.model_copy(update={"workload": workload})
