"""A recipe as a command: the script's own flags where a start shows that they work, and
`trainprobe exec` for the rest."""

import math
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from trainprobe.commands import flags
from trainprobe.commands.inspecting import inspected
from trainprobe.errors import ProbeError
from trainprobe.loop.flags import Flag
from trainprobe.loop.real_run import RealRun
from trainprobe.redaction import redact_arguments
from trainprobe.reporting.events import Finding, Recipe, Setting
from trainprobe.words import number
from trainprobe.workloads.flag_names import RATE
from trainprobe.workloads.script import Script

DECAYS = ("linear", "cosine")
#: A larger gap between two schedules, as a share of their peaks, makes them two.
_SAME_SHAPE = 0.1
_FIXED_BATCH = "Yours. It is tuned only if a flag sets it and the run lasts a number of epochs."
_OR_EDIT = "Or, in place of `trainprobe exec`, edit the script."
_ENTRY = re.compile(r"([\w.]+)\W{1,4}?(\d*\.?\d+(?:[eE][-+]?\d+)?)")
Changes = list[tuple[Flag, str]]


@dataclass(frozen=True, kw_only=True)
class Adviser:
    script: Script
    seed: int
    run: RealRun
    flags: list[Flag]
    config_files: list[str]
    #: The probe's option, in place of the script's own.
    weight_decay: float | None

    def advise(self, recipe: Recipe) -> tuple[Recipe, list[Finding]]:
        """The recipe with its `command`, and the `edits` that would make `exec` needless."""
        wanted: dict[str, Any] = {setting.name: setting.value for setting in recipe.settings}
        wanted["lr"] = rate = wanted.get("lr") or self.run.peak
        recipe = recipe.model_copy(update={"settings": list(map(self._explained, recipe.settings))})
        others = self._other_changes(wanted)
        changes, seen = self._prove(wanted, others) or (others, self._start(others))
        if seen is None and (batch := self._batch_changes(wanted)) != others:
            changes, seen = batch, self._start(batch)
        if seen is None or wanted.get("batch_size", 0) not in self._sizes_of(seen):
            return self._without_command(recipe, wanted)
        applied, edits = self._left_to_exec(wanted, changes, seen)
        command = _under_exec(applied, self._changed(changes).command)
        findings = [self._no_flag(rate)] if "--lr" in applied else []
        if "--decay" not in applied and not _is_same_shape(self.run, seen):
            findings.append(_other_shape(seen))
        return recipe.model_copy(update={"command": command, "edits": edits}), findings

    def exec_command(self, wanted: dict[str, Any]) -> str:
        """It leaves the script's own flags alone, so needs no proof. Its secrets are masked."""
        own = shlex.join(redact_arguments(self.script.command_words))
        return _under_exec(self._left_to_exec(wanted, [], self.run)[0], own)

    def describe_flag(self) -> str:
        """Which flags set the rate, as shown by a start at twice the script's own."""
        if proof := self._prove({"lr": float(f"{2 * self.run.peak:.3g}")}, []):
            names = ", with ".join(flag.flags[0] for flag, _ in proof[0])
            return f"{names} (the rate arrived when the script was started so)"
        return f"none, so advice comes as `trainprobe exec --lr`. {self._where_the_rate_is()}"

    def _prove(self, wanted: dict[str, Any], others: Changes) -> tuple[Changes, RealRun] | None:
        """Changes with which the script trains at the rates of the trials, and its run then."""
        rate = wanted["lr"]
        if self._is_own(rate):
            return None
        for attempt in self._attempts(rate):
            seen = self._start(attempt + others)
            if seen and self._has_arrived(seen, rate):
                # Another length may change the shape, whatever sets the rate.
                is_moot = wanted.get("schedule") in DECAYS or seen.steps != self.run.steps
                is_alike = is_moot or _is_same_shape(self.run, seen)
                return (
                    (attempt + others, seen) if is_alike and _keeps_ratios(self.run, seen) else None
                )
            # Each try costs a start, and a script that ignored one guess will ignore the next.
            if seen and not attempt[0][0].is_declared:
                break
        return None

    def _attempts(self, rate: float) -> Iterator[Changes]:
        for main in flags.rate_flags(self.run, self.flags, self.script):
            tied = [
                (flag, f"{flag.number * rate / self.run.peak:.3g}")
                for flag in flags.tied_to(main, self.run, self.flags)
            ]
            alone = [(main, flags.text_for(main, self.run, rate))]
            yield alone + tied
            if tied and not main.is_declared:  # a variable may be one that no flag sets
                yield alone

    def _other_changes(self, wanted: dict[str, Any]) -> Changes:
        changes = self._batch_changes(wanted)
        if self.weight_decay is not None and (
            flag := flags.named_flag(self.flags, flags.WEIGHT_DECAY)
        ):
            changes.append((flag, f"{self.weight_decay:g}"))
        clip = wanted.get("clip")
        if clip and clip != self.run.clip and (flag := flags.named_flag(self.flags, flags.CLIP)):
            changes.append((flag, f"{clip:g}"))
        share = self._share_of_length(wanted)
        if share < 1 - flags.TOLERANCE and (flag := flags.length_flag(self.run, self.flags)):
            changes.append((flag, str(max(1, round(flag.number * share)))))
        return changes

    def _batch_changes(self, wanted: dict[str, Any]) -> Changes:
        run, total = self.run, wanted.get("batch_size", 0)
        if total in self._sizes_of(run) or not (flag := flags.batch_flag(run, self.flags)):
            return []
        total //= run.replicas
        if not (passes := flags.named_flag(self.flags, flags.ACCUMULATION)):
            size, more = total // run.accumulation, []
        else:
            size = wanted.get("per_gpu_batch_size", total)
            more = [(passes, str(total // size))] * (total // size != run.accumulation)
        is_global = flag.value != run.batch_size
        return [(flag, str(size * (run.replicas if is_global else 1))), *more]

    def _left_to_exec(
        self, wanted: dict[str, Any], changes: Changes, seen: RealRun
    ) -> tuple[dict[str, object], list[str]]:
        """Its flags for what the changed command does not do by itself, and the same as edits."""
        applied: dict[str, object] = {}
        edits = []
        steps, warmup = wanted.get("steps") or seen.steps, wanted.get("warmup_steps")
        if not self._has_arrived(seen, rate := wanted["lr"]):
            applied["--lr"] = f"{rate:.3g}"
            edits.append(f"Set the peak rate to {number(rate)}. {self._where_the_rate_is()}")
        is_short = steps < (1 - flags.TOLERANCE) * seen.steps
        is_cut = is_short and not any(re.fullmatch(flags.LENGTH, flag.word) for flag, _ in changes)
        if (decay := wanted.get("schedule")) in DECAYS:
            applied |= {"--decay": decay, "--run-steps": steps if is_cut else seen.steps}
            edits.append(f"Add a {decay} decay, to 0 at step {applied['--run-steps']:,}.")
        if warmup:
            applied["--warmup"] = warmup
            edits.append(f"Ramp the rate up from 0 over the first {warmup:,} steps.")
        if applied and not math.isclose(seen.first_rate, seen.peak, rel_tol=0.01):
            applied["--own-lr"] = f"{seen.peak:.4g}"
        if applied and seen.has_resumed:  # the trials began their schedule at its checkpoint
            applied["--start-step"] = 0
        if (clip := wanted.get("clip")) and not math.isclose(clip, seen.clip or 0, rel_tol=0.01):
            applied["--clip"] = f"{clip:g}"
            edits.append(f"Clip the gradient's norm at {clip:g}.")
        has_flag = any(re.fullmatch(flags.WEIGHT_DECAY, flag.word) for flag, _ in changes)
        if self.weight_decay is not None and not has_flag:
            applied["--weight-decay"] = f"{self.weight_decay:g}"
            edits.append(f"Set the weight decay to {self.weight_decay:g}.")
        edits = [" ".join([_OR_EDIT, *edits])] if edits else []
        if is_cut:
            edits.append(f"No flag was found for the run's length. End it after {steps:,} steps.")
        return applied, edits

    def _without_command(
        self, recipe: Recipe, wanted: dict[str, Any]
    ) -> tuple[Recipe, list[Finding]]:
        """No command is better than a wrong one."""
        size, steps = wanted.get("batch_size"), wanted.get("steps", self.run.steps)
        edits = [f"Set the peak rate to {number(wanted['lr'])}. {self._where_the_rate_is()}"]
        edits += [f"Take {size:,} examples a step, for {steps:,} steps."] if size else []
        message = "The rate is for a batch size that the script's flag did not give, so edit it."
        finding = Finding(code="script_no_flag", severity="note", message=message)
        return recipe.model_copy(update={"edits": edits}), [finding]

    def _share_of_length(self, wanted: dict[str, Any]) -> float:
        growth = wanted.get("batch_size", 0) / (self.run.step_examples or math.inf) or 1
        return float(wanted.get("steps", self.run.steps) * growth / self.run.steps)

    def _sizes_of(self, run: RealRun) -> tuple[int, ...]:
        """What a recipe may say for this run's batch. With none seen, the probe counted it as 1."""
        return 0, run.step_examples or run.replicas * run.accumulation

    def _explained(self, setting: Setting) -> Setting:
        is_own = setting.name == "batch_size" and setting.value in self._sizes_of(self.run)
        if is_own and not flags.batch_flag(self.run, self.flags):
            return setting.model_copy(update={"reason": _FIXED_BATCH})
        return setting

    def _changed(self, changes: Changes) -> Script:
        args = self.script.args
        for flag, text in changes:
            args = flag.set(args, text)
        return replace(self.script, args=args)

    def _start(self, changes: Changes) -> RealRun | None:
        """What the changed command would do, unless the script refuses it."""
        if not changes:
            return self.run
        with (
            suppress(ProbeError),
            inspected(self._changed(changes), self.seed, quiet=True) as found,
        ):
            return found.run
        return None

    def _is_own(self, rate: float) -> bool:
        return f"{rate:.3g}" == f"{self.run.peak:.3g}"

    def _has_arrived(self, seen: RealRun, rate: float) -> bool:
        has_moved = abs(seen.peak - rate) <= abs(self.run.peak - rate) / 2 or self._is_own(rate)
        return has_moved and math.isclose(seen.peak, rate, rel_tol=flags.TOLERANCE)

    def _no_flag(self, rate: float) -> Finding:
        flag = self.script.lr_flag or "No flag that was tried"
        verb = "did not give" if self.script.lr_flag else "gave"
        message = (
            f"{flag} {verb} the rates of the trials, which scale the whole schedule and all groups "
            f"to a peak of {number(rate)}. So the command sets them with `trainprobe exec`."
        )
        return Finding(code="script_no_flag", severity="note", message=message)

    def _where_the_rate_is(self) -> str:
        made = f"The optimizer is made in {self.run.optimizer_place}."
        for file in map(Path, reversed(self.config_files)):
            with suppress(OSError):
                for line, text in enumerate(file.read_text(errors="replace").splitlines(), start=1):
                    for key, value in _ENTRY.findall(text):
                        rates = (self.run.peak, self.run.first_rate)
                        is_equal = any(math.isclose(float(value), r, rel_tol=0.01) for r in rates)
                        if is_equal and RATE.search(key.rpartition(".")[2].lower()):
                            return f"It comes from `{key}` in {file.name}, line {line}. {made}"
        return made


def _under_exec(applied: dict[str, object], command: str) -> str:
    words = [word for name, value in applied.items() for word in (name, str(value))]
    return f"trainprobe exec {shlex.join(words)} -- {command}" if words else command


def _other_shape(seen: RealRun) -> Finding:
    message = (
        f"The advised run has {seen.steps:,} steps, and its schedule {seen.schedule}. The trials "
        "kept the shape of yours, so scale the script's warm-up and milestones to that length."
    )
    return Finding(code="script_schedule_differs", severity="warning", message=message)


def _keeps_ratios(own: RealRun, new: RealRun) -> bool:
    return len(own.peaks) == len(new.peaks) and all(
        math.isclose(before * new.peak, after * own.peak, rel_tol=_SAME_SHAPE)
        for before, after in zip(own.peaks, new.peaks, strict=True)
    )


def _is_same_shape(own: RealRun, new: RealRun) -> bool:
    """By the rate over each tenth of the run, as a share of its peak."""

    def shape(run: RealRun) -> Any:
        tenths = np.array_split(np.repeat(run.rates, 10 if len(run.rates) < 1000 else 1), 10)
        return np.array([tenth.mean() / (run.peak or 1) for tenth in tenths])

    return bool(np.abs(shape(own) - shape(new)).max() <= _SAME_SHAPE)
