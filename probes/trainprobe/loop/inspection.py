"""Inspecting a script on one rank: watch its first steps, dry-run it, and then serve the probe."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import NoReturn

from trainprobe.caching.digest import digest
from trainprobe.engine.ranks import RANKS
from trainprobe.errors import WorkloadError
from trainprobe.hook import applying
from trainprobe.loop import validation
from trainprobe.loop.batch_functions import BatchFunctions
from trainprobe.loop.batches import describe_source
from trainprobe.loop.body import LoopBody
from trainprobe.loop.conclusions import conclude
from trainprobe.loop.driver import Driver
from trainprobe.loop.dry_run import DryRun
from trainprobe.loop.first_steps import FirstSteps
from trainprobe.loop.flag_finder import FlagFinder
from trainprobe.loop.flags import Flag
from trainprobe.loop.link import ProbeLink, portable_error
from trainprobe.loop.loops import script_frames
from trainprobe.loop.real_run import REINFORCEMENT_LEARNING, DryRunError, RealRun, ScriptFinding
from trainprobe.loop.start_options import StartOptions
from trainprobe.loop.trainers import plan_of_trainer
from trainprobe.loop.variables import Variables
from trainprobe.loop.watcher import Watcher
from trainprobe.workloads.workload import Workload

_NO_LOOP = (
    "The script's steps are not inside a single `for` or `while` loop whose source can be read, so "
    "they cannot be repeated. Take them in a loop, or describe the training in a factory."
)
_UNDER_EXEC = (
    "A probe sets the learning rate itself, so it cannot run under `trainprobe exec`. Probe the "
    "command that follows exec's `--`."
)
_NO_VALIDATION = ScriptFinding(
    "script_no_validation",
    "note",
    "No validation batches were found that the training loss can score, so trials are scored on "
    "batches of the training data, and may not show overfitting. Evaluate on a DataLoader in the "
    "script, or give a factory a `val`.",
)
_UNPAIRED = ScriptFinding(
    "script_unpaired",
    "note",
    "The script draws its batches in a way that cannot be repeated, so each trial sees different "
    "ones, and comparisons are noisier. A DataLoader would fix that.",
)


class Inspection:
    """Runs the phases in order. It is the first remote object that the probe receives.

    Each phase ends inside one of the script's calls, so it continues through a callback.
    """

    flags: list[Flag]
    run: RealRun
    workload: Workload

    def __init__(self, options: StartOptions, finder: FlagFinder) -> None:
        self.finder, self._options, self._link = finder, options, ProbeLink(options.socket)
        self._watcher = Watcher(self._link)
        self._first = FirstSteps(
            self._watcher, lambda: self._reporting_errors(self._after_first_steps)
        )
        self._watcher.handler = self._first

    def prepare(self, run: RealRun) -> RealRun:
        """Build `workload`, and return `run` with what was learned in doing so."""
        watcher, first = self._watcher, self._first
        train = first.source
        val = validation.choose(watcher.evaluated_on, train, self._variables)
        first.undo()
        self._body.restart()
        if self._plan:
            self._plan.stay_in_epoch()
        val = self._plan.val() if val is None and self._plan and train is not None else val
        val_basis = "none seen" if val is None else describe_source(val)
        if not RANKS.every(val is not None):
            val = None
        elif not RANKS.every(validation.can_score(train, val)):
            val, val_basis = None, "its batches are unlike training's"
        driver = Driver(watcher, first, self._body, self._batch_functions, run)
        self.workload = driver.workload(val)
        notes = [] if driver.is_paired else [_UNPAIRED]
        if val is None:
            notes.append(_NO_VALIDATION)
        return replace(
            run, evidence=run.evidence | {"validation": val_basis}, notes=run.notes + notes
        )

    def device(self) -> str:
        return str(self._first.weights[0].device)

    def _after_first_steps(self) -> None:
        watcher, first, frames = self._watcher, self._first, script_frames()
        watcher.stop_watching()
        if watcher.is_agent or not first.loops:
            raise WorkloadError(REINFORCEMENT_LEARNING if watcher.is_agent else _NO_LOOP)
        if applying.VARIABLE in os.environ:
            raise WorkloadError(_UNDER_EXEC)
        self._variables, self._plan = Variables(frames), plan_of_trainer(frames)
        self.flags = self.finder.found(frames, self._variables)
        self._batch_functions = BatchFunctions(watcher, self._variables)
        self._agree_with_ranks()
        self._body = LoopBody(first.loops, self._variables, watcher.rewind_iterators)
        if self._options.dry_run == "none":
            self._serve()
        self._dry = DryRun(
            watcher,
            first,
            self._body,
            self._batch_functions,
            lambda: self._reporting_errors(self._after_dry_run),
        )
        self._dry.begin(self._options.seconds, thorough=self._options.dry_run == "thorough")

    def _agree_with_ranks(self) -> None:
        """Pool the ranks' quirks, and count the data-parallel replicas.

        Ranks that got the same batch count as one replica, since they may be splitting one model.
        """
        first, inputs = self._first, self._watcher.inputs
        if first.batches_in_step != first.typical_step.backwards:
            first.quirks["does not call backward once for each batch"] = None
        is_nested = first.typical_step.backwards > 1 and first.has_inner_loop
        if first.source is None and is_nested:
            first.quirks["accumulates batches that it draws itself"] = None
        first.quirks = {quirk: None for each in RANKS.gather(list(first.quirks)) for quirk in each}
        if RANKS.count > 1:
            batch_digest = digest(inputs) if inputs is not None else str(self._link.rank)
            batches = list(dict.fromkeys(RANKS.gather(batch_digest)))
            RANKS.replicas, RANKS.replica = len(batches), batches.index(batch_digest)

    def _after_dry_run(self) -> None:
        if error := self._dry.error:
            raise DryRunError(self._dry.steps, portable_error(error))
        parts = self._watcher, self._first, self._dry, self._variables
        self.run = conclude(*parts, self.flags, self._plan, self._options.steps)
        self._serve()

    def _serve(self) -> NoReturn:
        with self._watcher.intercepting(False):
            self._link.serve(self)

    def _reporting_errors(self, work: Callable[[], None]) -> None:
        """Send any error straight to the probe, since the script would otherwise catch it."""
        try:
            work()
        except Exception as error:
            self._link.fail(error)
