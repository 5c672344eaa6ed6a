"""One start of a script, on one rank: watch its first steps, run it dry, and then take calls."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import NoReturn

from trainprobe.caching.digest import digest
from trainprobe.engine.ranks import RANKS
from trainprobe.errors import WorkloadError
from trainprobe.hook import applying
from trainprobe.loop import validation
from trainprobe.loop.batches import Samplers, describe_source
from trainprobe.loop.body import LoopBody
from trainprobe.loop.conclusions import conclude
from trainprobe.loop.driver import Driver
from trainprobe.loop.dry_run import DryRun
from trainprobe.loop.first_steps import FirstSteps
from trainprobe.loop.flags import Flag, FlagFinder
from trainprobe.loop.link import Link, portable
from trainprobe.loop.loops import script_frames
from trainprobe.loop.order import Order
from trainprobe.loop.real_run import ACTS, Note, RaisedInLoop, RealRun
from trainprobe.loop.trainers import plan_of_trainer
from trainprobe.loop.variables import Variables
from trainprobe.loop.watcher import Watcher
from trainprobe.workloads.workload import Workload

_NO_LOOP = (
    "The script's steps lie in no one `for` or `while` loop whose source can be read, so they "
    "cannot be repeated. Take them in a loop, or describe the training in a factory."
)
_UNDER_EXEC = (
    "A probe sets the learning rate itself, so it cannot run under `trainprobe exec`. Probe the "
    "command that follows exec's `--`."
)
_NO_VALIDATION = Note(
    "script_no_validation",
    "note",
    "No validation batches were found that the training loss can score, so trials are scored on "
    "batches of the training data, and may not show overfitting. Evaluate on a DataLoader in the "
    "script, or give a factory a `val`.",
)
_UNPAIRED = Note(
    "script_unpaired",
    "note",
    "The script draws its batches in a way that cannot be repeated, so each trial sees others, "
    "and comparisons are noisier. A DataLoader would mend that.",
)


class Inspection:
    """The probe's first handle on a rank. Its public parts are for the probe to read."""

    flags: list[Flag]
    run: RealRun
    workload: Workload

    def __init__(self, order: Order, finder: FlagFinder) -> None:
        self.finder, self._order, self._link = finder, order, Link(order.socket)
        self._watcher = Watcher(self._link)
        self._first = FirstSteps(self._watcher, lambda: self._guarded(self._after_first_steps))
        self._watcher.handler = self._first

    def prepare(self, run: RealRun) -> RealRun:
        """Make `workload`. Gives the run, with what that has shown."""
        watcher, first = self._watcher, self._first
        train = first.source
        val = validation.choose(watcher.evaluated_on, train, self._variables)
        first.undo()
        self._body.restart()
        if self._plan:
            self._plan.stay_in_epoch()
        val = self._plan.val() if val is None and self._plan and train is not None else val
        found = "none seen" if val is None else describe_source(val)
        if not RANKS.every(val is not None):
            val = None
        elif not RANKS.every(validation.can_score(train, val)):
            val, found = None, "its batches are unlike training's"
        driver = Driver(watcher, first, self._body, self._samplers, run)
        self.workload = driver.workload(val)
        notes = [_UNPAIRED] * (not driver.is_paired) + [_NO_VALIDATION] * (val is None)
        return replace(run, evidence=run.evidence | {"validation": found}, notes=run.notes + notes)

    def device(self) -> str:
        return str(self._first.weights[0].device)

    def _after_first_steps(self) -> None:
        watcher, first, frames = self._watcher, self._first, script_frames()
        watcher.stop_watching()
        if watcher.acts or not first.loops:
            raise WorkloadError(ACTS if watcher.acts else _NO_LOOP)
        if applying.VARIABLE in os.environ:
            raise WorkloadError(_UNDER_EXEC)
        self._variables, self._plan = Variables(frames), plan_of_trainer(frames)
        self.flags = self.finder.found(frames, self._variables)
        self._samplers = Samplers(watcher, self._variables)
        self._agree_with_ranks()
        self._body = LoopBody(first.loops, self._variables, watcher.reopen_passes)
        if self._order.dry_run == "none":
            self._serve()
        self._dry = DryRun(
            watcher, first, self._body, self._samplers, lambda: self._guarded(self._after_dry_run)
        )
        self._dry.begin(self._order.seconds, thorough=self._order.dry_run == "thorough")

    def _agree_with_ranks(self) -> None:
        """Ranks that split one model among them are given the same batch."""
        first, inputs = self._first, self._watcher.inputs
        if first.batches_in_step != first.usual.backwards:
            first.quirks["does not call backward once for each batch"] = None
        is_nested = first.usual.backwards > 1 and first.has_inner_loop
        if first.source is None and is_nested:
            first.quirks["accumulates batches that it draws itself"] = None
        first.quirks = {quirk: None for each in RANKS.gather(list(first.quirks)) for quirk in each}
        if RANKS.count > 1:
            own = digest(inputs) if inputs is not None else str(self._link.rank)
            batches = list(dict.fromkeys(RANKS.gather(own)))
            RANKS.replicas, RANKS.replica = len(batches), batches.index(own)

    def _after_dry_run(self) -> None:
        if error := self._dry.error:
            raise RaisedInLoop(self._dry.steps, portable(error))
        parts = self._watcher, self._first, self._dry, self._variables
        self.run = conclude(*parts, self.flags, self._plan, self._order.steps)
        self._serve()

    def _serve(self) -> NoReturn:
        with self._watcher.inside(False):
            self._link.serve(self)

    def _guarded(self, work: Callable[[], None]) -> None:
        """It runs inside one of the script's calls, and the script must not catch its errors."""
        try:
            work()
        except Exception as error:
            self._link.fail(error)
