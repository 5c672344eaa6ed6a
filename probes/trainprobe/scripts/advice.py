"""A recipe as the script's own command line, proved by starting the script with it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from trainprobe.engine.randomness import seeded
from trainprobe.errors import ProbeError
from trainprobe.reporting.events import Finding, Recipe, Setting
from trainprobe.scripts import flags
from trainprobe.scripts.knobs import Knob
from trainprobe.scripts.real_run import RealRun
from trainprobe.scripts.survey import survey
from trainprobe.words import number
from trainprobe.workloads.rates_by_step import RatesByStep
from trainprobe.workloads.script import Script

_ACCUMULATION = r"(\w+_)?accum\w*"
#: A larger gap between two schedules, as a share of their peaks, is worth a warning.
_SAME_SHAPE = 0.1
_FIXED_BATCH = "Yours. It is tuned only if a flag sets it and the run lasts a number of epochs."
Changes = list[tuple[Knob, str]]


@dataclass(frozen=True, kw_only=True)
class Adviser:
    script: Script
    seed: int
    run: RealRun
    knobs: list[Knob]
    #: The probe's option, in place of the script's own.
    weight_decay: float | None

    def advise(self, recipe: Recipe) -> tuple[Recipe, list[Finding]]:
        """The recipe with its `command` and `edits`. No command is better than a wrong one."""
        values: dict[str, Any] = {setting.name: setting.value for setting in recipe.settings}
        rate = values.get("lr") or self.run.rates.peak
        edits = list(filter(None, map(self._edit_for, recipe.settings)))
        settings = [self._explained(each) for each in recipe.settings if not self._edit_for(each)]
        recipe = recipe.model_copy(update={"settings": settings})
        others, missing = self._other_changes(values)
        examples = values.get("batch_size") if others else None
        if not missing and (proof := self._prove(rate, others, examples)):
            changes, seen = proof
            update = {"command": self._changed(changes).command, "edits": edits}
            return recipe.model_copy(update=update), list(self._differences(seen))
        place = self.run.optimizer_place
        needed = [
            f"Set the peak rate to {number(rate)}. The optimizer is made in {place}.",
            *missing,
        ]
        if not missing:
            needed += [f"Set {knob.flags[0]} to {text}." for knob, text in others]
        finding = Finding(code="script_no_flag", severity="note", message=self._why_none(missing))
        return recipe.model_copy(update={"edits": needed + edits}), [finding]

    def describe_flag(self) -> str:
        """Which flags set the rate, as shown by a start at twice the script's own."""
        rate = float(f"{2 * self.run.rates.peak:.3g}")
        if (proof := self._prove(rate, [], None)) and proof[0]:
            names = ", with ".join(knob.flags[0] for knob, _ in proof[0])
            return f"{names} (the rate arrived when the script was started so)"
        return self._why_none([])

    def _prove(
        self, rate: float, others: Changes, examples: int | None
    ) -> tuple[Changes, RealRun] | None:
        """The changes with which the script does what is meant, and the run that it then makes."""
        for attempt in self._attempts(rate):
            changes = attempt + others
            seen = self._start(self._changed(changes)) if changes else self.run
            if seen and self._is_as_meant(seen, rate, examples):
                return changes, seen
            # Each try costs a start, and a script that ignored one guess will ignore the next.
            if seen and attempt and not attempt[0][0].is_declared:
                break
        return None

    def _attempts(self, rate: float) -> Iterator[Changes]:
        if f"{rate:.3g}" == f"{self.run.rates.peak:.3g}":
            yield []
            return
        for main in flags.rate_knobs(self.run, self.knobs, self.script):
            tied = [
                (knob, f"{knob.number * rate / self.run.rates.peak:.3g}")
                for knob in flags.tied_to(main, self.run, self.knobs)
            ]
            alone = [(main, flags.text_for(main, self.run, rate))]
            yield alone + tied
            if tied and not main.is_declared:  # a variable may be one that no flag sets
                yield alone

    def _other_changes(self, values: dict[str, Any]) -> tuple[Changes, list[str]]:
        """What the rate was found with: the changes that flags can make, and the others."""
        run, changes, missing = self.run, [], []
        if self.weight_decay is not None:
            if knob := flags.named_knob(self.knobs, flags.WEIGHT_DECAY):
                changes.append((knob, f"{self.weight_decay:g}"))
            else:
                missing.append(f"Set the weight decay to {self.weight_decay:g}.")
        total = values.get("batch_size")
        if not total or not run.batch_size or total == run.batch_size * run.accumulation:
            return changes, missing
        size = values.get("per_gpu_batch_size", total)
        passes = flags.named_knob(self.knobs, _ACCUMULATION)
        if passes is None:
            size = total // run.accumulation
        elif total // size != run.accumulation:
            changes.append((passes, str(total // size)))
        if (knob := flags.batch_knob(run, self.knobs)) and size:
            return [*changes, (knob, str(size))], missing
        return changes, [
            *missing,
            f"Take {total:,} examples a step, for {values['steps']:,} steps.",
        ]

    def _edit_for(self, setting: Setting) -> str | None:
        """Advice that no flag gives. It leaves the settings, which then describe the command."""
        if setting.name == "schedule" and setting.value != "custom":
            return f"Add a {setting.value} decay, which takes another rate. {setting.reason}"
        if setting.name == "clip" and setting.value not in (None, self.run.clip):
            return f"Clip the gradient's norm at {setting.value}. {setting.reason}"
        return None

    def _explained(self, setting: Setting) -> Setting:
        is_own = setting.value == (self.run.batch_size or 1) * self.run.accumulation
        if setting.name == "batch_size" and is_own and not flags.batch_knob(self.run, self.knobs):
            return setting.model_copy(update={"reason": _FIXED_BATCH})
        return setting

    def _changed(self, changes: Changes) -> Script:
        args = self.script.args
        for knob, text in changes:
            args = knob.set(args, text)
        return replace(self.script, args=args)

    def _start(self, script: Script) -> RealRun | None:
        """What the changed command would do, unless the script refuses it."""
        try:
            with seeded(self.seed), survey(script, self.seed, quiet=True) as started:
                return started.run
        except ProbeError:
            return None

    def _is_as_meant(self, seen: RealRun, rate: float, examples: int | None) -> bool:
        size = (seen.batch_size or 0) * seen.accumulation
        is_nearer = abs(seen.rates.peak - rate) <= abs(self.run.rates.peak - rate) / 2
        has_moved = is_nearer or f"{rate:.3g}" == f"{self.run.rates.peak:.3g}"
        arrived = has_moved and math.isclose(seen.rates.peak, rate, rel_tol=flags.TOLERANCE)
        return arrived and examples in (None, size)

    def _differences(self, seen: RealRun) -> Iterator[Finding]:
        own, new = self.run.rates, seen.rates
        keeps_ratios = len(own.peaks) == len(new.peaks) and all(
            math.isclose(before * new.peak, after * own.peak, rel_tol=_SAME_SHAPE)
            for before, after in zip(own.peaks, new.peaks, strict=True)
        )
        if not keeps_ratios or np.abs(_shape(own) - _shape(new)).max() > _SAME_SHAPE:
            yield Finding(
                code="script_schedule_differs",
                severity="warning",
                message=f"The command reaches the advised peak, but its schedule {seen.schedule}, "
                "or its groups' rates stand in other ratios. The trials scaled the whole schedule "
                "and every group alike, so scale the script's other rates and lengths to match.",
            )

    def _why_none(self, missing: list[str]) -> str:
        if missing:
            return "The rate is for a setting that no flag gives, so the script needs an edit."
        named = self.script.lr_flag
        cause = (
            f"Started with {named}, the script did not reach the rate"
            if named
            else ("No flag was found that sets the rate")
        )
        return (
            f"{cause}. Name the right flag with --lr-flag, or edit the script: the optimizer is "
            f"made in {self.run.optimizer_place}."
        )


def _shape(rates: RatesByStep) -> np.ndarray[Any, Any]:
    """The rate over each tenth of the run, as a share of its peak."""
    tenths = np.array_split(np.repeat(rates.highest, 10 if len(rates.highest) < 1000 else 1), 10)
    return np.array([tenth.mean() / (rates.peak or 1) for tenth in tenths])
