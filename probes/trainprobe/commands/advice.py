"""Turning a recipe into a command.

The command uses the script's own flags where starting it shows that they work, and `trainprobe
exec` for the rest. Here `run` is the baseline, `wanted` is the recipe's settings by name, and
`seen` is the run that a changed command was seen to make.
"""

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
from trainprobe.commands.inspecting import inspect_command
from trainprobe.errors import ProbeError
from trainprobe.loop.flags import Flag
from trainprobe.loop.real_run import RealRun
from trainprobe.redaction import redact_arguments
from trainprobe.reporting.events import Finding, Recipe, RecipeSetting
from trainprobe.words import number
from trainprobe.workloads.flag_names import LR_NAME
from trainprobe.workloads.script import Script

DECAYS = ("linear", "cosine")
#: Two schedules have the same shape if they differ by at most this share of their peaks.
_SAME_SHAPE = 0.1
_FIXED_BATCH = "Unchanged. It is tuned only if a flag sets it and the run lasts a number of epochs."
_OR_EDIT = "Or, in place of `trainprobe exec`, edit the script."
_CONFIG_ENTRY = re.compile(r"([\w.]+)\W{1,4}?(\d*\.?\d+(?:[eE][-+]?\d+)?)")
#: Flags, each with the text of its new value.
FlagChanges = list[tuple[Flag, str]]


@dataclass(frozen=True, kw_only=True)
class Adviser:
    """Writes commands for one script. It may start the script, to check that a flag works."""

    script: Script
    seed: int
    run: RealRun
    flags: list[Flag]
    config_files: list[str]
    #: The weight decay that the probe used in place of the script's, if any.
    weight_decay: float | None

    def advise(self, recipe: Recipe) -> tuple[Recipe, list[Finding]]:
        """Return the recipe with its `command` and `edits` filled in, and any findings."""
        wanted: dict[str, Any] = {setting.name: setting.value for setting in recipe.settings}
        wanted["lr"] = lr = wanted.get("lr") or self.run.peak_lr
        recipe = recipe.model_copy(
            update={"settings": list(map(self._with_batch_reason, recipe.settings))}
        )
        others = self._other_changes(wanted)
        changes, seen = self._find_lr_changes(wanted, others) or (others, self._try(others))
        if seen is None and (batch := self._batch_changes(wanted)) != others:
            changes, seen = batch, self._try(batch)
        if seen is None or wanted.get("batch_size", 0) not in self._sizes_of(seen):
            return self._without_command(recipe, wanted)
        exec_flags, edits = self._exec_flags_and_edits(wanted, changes, seen)
        command = _under_exec(exec_flags, self._changed_script(changes).command)
        findings = [self._no_flag_finding(lr)] if "--lr" in exec_flags else []
        if "--decay" not in exec_flags and not _is_same_shape(self.run, seen):
            findings.append(_other_shape_finding(seen))
        return recipe.model_copy(update={"command": command, "edits": edits}), findings

    def exec_command(self, wanted: dict[str, Any]) -> str:
        """Return a command that applies the settings with `exec` alone, with secrets masked.

        It changes none of the script's flags, so the script need not be started to check it.
        """
        command = shlex.join(redact_arguments(self.script.command_words))
        return _under_exec(self._exec_flags_and_edits(wanted, [], self.run)[0], command)

    def describe_flag(self) -> str:
        """Say which flags set the learning rate, after trying them at twice the baseline's."""
        if confirmed := self._find_lr_changes({"lr": float(f"{2 * self.run.peak_lr:.3g}")}, []):
            names = ", with ".join(flag.spellings[0] for flag, _ in confirmed[0])
            return f"{names} (confirmed by starting the script with it)"
        return f"none, so advice comes as `trainprobe exec --lr`. {self._locate_lr()}"

    def _find_lr_changes(
        self, wanted: dict[str, Any], others: FlagChanges
    ) -> tuple[FlagChanges, RealRun] | None:
        """Find flags that give the wanted learning rates. Return them and the run that results."""
        lr = wanted["lr"]
        if self._is_baseline(lr):
            return None
        for attempt in self._attempts(lr):
            seen = self._try(attempt + others)
            if seen and self._peaks_at(seen, lr):
                # The shape does not matter if `exec` will replace it, and another length may change
                # it whichever flag is used.
                ignores_shape = wanted.get("schedule") in DECAYS or seen.steps != self.run.steps
                is_alike = ignores_shape or _is_same_shape(self.run, seen)
                return (
                    (attempt + others, seen) if is_alike and _keeps_ratios(self.run, seen) else None
                )
            # Each try costs a start, and a script that ignored one guess will ignore the next.
            if seen and not attempt[0][0].is_declared:
                break
        return None

    def _attempts(self, lr: float) -> Iterator[FlagChanges]:
        """Yield the changes that may set this peak learning rate, the likeliest first."""
        for main in flags.lr_flags(self.run, self.flags, self.script):
            tied = [
                (flag, f"{flag.number * lr / self.run.peak_lr:.3g}")
                for flag in flags.tied_lr_flags(main, self.run, self.flags)
            ]
            alone = [(main, flags.text_for(main, self.run, lr))]
            yield alone + tied
            if tied and not main.is_declared:  # a variable may be one that no flag sets
                yield alone

    def _other_changes(self, wanted: dict[str, Any]) -> FlagChanges:
        """Return the changes for every setting but the learning rate."""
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

    def _batch_changes(self, wanted: dict[str, Any]) -> FlagChanges:
        run, total = self.run, wanted.get("batch_size", 0)
        if total in self._sizes_of(run) or not (flag := flags.batch_flag(run, self.flags)):
            return []
        total //= run.replicas
        if not (accumulation_flag := flags.named_flag(self.flags, flags.ACCUMULATION)):
            size, more = total // run.accumulation, []
        else:
            size = wanted.get("per_gpu_batch_size", total)
            more = (
                [(accumulation_flag, str(total // size))]
                if total // size != run.accumulation
                else []
            )
        is_global = flag.value != run.batch_size
        return [(flag, str(size * (run.replicas if is_global else 1))), *more]

    def _exec_flags_and_edits(
        self, wanted: dict[str, Any], changes: FlagChanges, seen: RealRun
    ) -> tuple[dict[str, object], list[str]]:
        """Return `exec`'s flags for what the changed command lacks, and the equivalent edits."""
        exec_flags: dict[str, object] = {}
        edits = []
        steps, warmup = wanted.get("steps") or seen.steps, wanted.get("warmup_steps")
        if not self._peaks_at(seen, lr := wanted["lr"]):
            exec_flags["--lr"] = f"{lr:.3g}"
            edits.append(f"Set the peak learning rate to {number(lr)}. {self._locate_lr()}")
        is_short = steps < (1 - flags.TOLERANCE) * seen.steps
        is_cut = is_short and not any(re.fullmatch(flags.LENGTH, flag.word) for flag, _ in changes)
        if (decay := wanted.get("schedule")) in DECAYS:
            exec_flags |= {"--decay": decay, "--run-steps": steps if is_cut else seen.steps}
            edits.append(f"Add a {decay} decay, to 0 at step {exec_flags['--run-steps']:,}.")
        if warmup:
            exec_flags["--warmup"] = warmup
            edits.append(f"Warm the learning rate up from 0 over the first {warmup:,} steps.")
        if exec_flags and not math.isclose(seen.assumed_peak_lr, seen.peak_lr, rel_tol=0.01):
            exec_flags["--own-lr"] = f"{seen.peak_lr:.4g}"
        if exec_flags and seen.has_resumed:  # the trials began their schedule at its checkpoint
            exec_flags["--start-step"] = 0
        if (clip := wanted.get("clip")) and not math.isclose(clip, seen.clip or 0, rel_tol=0.01):
            exec_flags["--clip"] = f"{clip:g}"
            edits.append(f"Clip the gradient's norm at {clip:g}.")
        has_flag = any(re.fullmatch(flags.WEIGHT_DECAY, flag.word) for flag, _ in changes)
        if self.weight_decay is not None and not has_flag:
            exec_flags["--weight-decay"] = f"{self.weight_decay:g}"
            edits.append(f"Set the weight decay to {self.weight_decay:g}.")
        edits = [" ".join([_OR_EDIT, *edits])] if edits else []
        if is_cut:
            edits.append(f"No flag was found for the run's length. End it after {steps:,} steps.")
        return exec_flags, edits

    def _without_command(
        self, recipe: Recipe, wanted: dict[str, Any]
    ) -> tuple[Recipe, list[Finding]]:
        """Give the advice as edits only, since a command would train at the wrong batch size."""
        size, steps = wanted.get("batch_size"), wanted.get("steps", self.run.steps)
        edits = [f"Set the peak learning rate to {number(wanted['lr'])}. {self._locate_lr()}"]
        edits += [f"Take {size:,} examples a step, for {steps:,} steps."] if size else []
        message = (
            "The advised learning rate is for a batch size that the script's flag did not set, so "
            "there is no command. Make the edits in the script."
        )
        finding = Finding(code="script_no_flag", severity="note", message=message)
        return recipe.model_copy(update={"edits": edits}), [finding]

    def _share_of_length(self, wanted: dict[str, Any]) -> float:
        """Return the advised run's examples as a share of the baseline's."""
        growth = wanted.get("batch_size", 0) / (self.run.step_examples or math.inf) or 1
        return float(wanted.get("steps", self.run.steps) * growth / self.run.steps)

    def _sizes_of(self, run: RealRun) -> tuple[int, ...]:
        """Return the batch sizes in a recipe that match this run, where 0 stands for none given.

        If the run's batch size was not seen, the probe counted each batch as one example.
        """
        return 0, run.step_examples or run.replicas * run.accumulation

    def _with_batch_reason(self, setting: RecipeSetting) -> RecipeSetting:
        is_baseline = setting.name == "batch_size" and setting.value in self._sizes_of(self.run)
        if is_baseline and not flags.batch_flag(self.run, self.flags):
            return setting.model_copy(update={"reason": _FIXED_BATCH})
        return setting

    def _changed_script(self, changes: FlagChanges) -> Script:
        args = self.script.args
        for flag, text in changes:
            args = flag.set(args, text)
        return replace(self.script, args=args)

    def _try(self, changes: FlagChanges) -> RealRun | None:
        """Inspect the changed command. Return its run, or `None` if the script fails."""
        if not changes:
            return self.run
        with (
            suppress(ProbeError),
            inspect_command(self._changed_script(changes), self.seed, quiet=True) as found,
        ):
            return found.run
        return None

    def _is_baseline(self, lr: float) -> bool:
        return f"{lr:.3g}" == f"{self.run.peak_lr:.3g}"

    def _peaks_at(self, seen: RealRun, lr: float) -> bool:
        """Return whether the run peaks at `lr`, and is nearer to that than to the baseline's."""
        has_moved = abs(seen.peak_lr - lr) <= abs(self.run.peak_lr - lr) / 2 or self._is_baseline(
            lr
        )
        return has_moved and math.isclose(seen.peak_lr, lr, rel_tol=flags.TOLERANCE)

    def _no_flag_finding(self, lr: float) -> Finding:
        flag = self.script.lr_flag or "No flag that was tried"
        verb = "did not give" if self.script.lr_flag else "gave"
        message = (
            f"{flag} {verb} the learning rates of the trials, which scale the whole schedule and "
            f"all groups to a peak of {number(lr)}. So the command sets them with `trainprobe "
            "exec`."
        )
        return Finding(code="script_no_flag", severity="note", message=message)

    def _locate_lr(self) -> str:
        """Name the line that creates the optimizer, and any config entry with its learning rate."""
        made = f"The optimizer is made in {self.run.optimizer_place}."
        for file in map(Path, reversed(self.config_files)):
            with suppress(OSError):
                for line, text in enumerate(file.read_text(errors="replace").splitlines(), start=1):
                    for key, value in _CONFIG_ENTRY.findall(text):
                        peaks = (self.run.peak_lr, self.run.assumed_peak_lr)
                        is_equal = any(math.isclose(float(value), r, rel_tol=0.01) for r in peaks)
                        if is_equal and LR_NAME.search(key.rpartition(".")[2].lower()):
                            return f"It comes from `{key}` in {file.name}, line {line}. {made}"
        return made


def _under_exec(exec_flags: dict[str, object], command: str) -> str:
    words = [word for name, value in exec_flags.items() for word in (name, str(value))]
    return f"trainprobe exec {shlex.join(words)} -- {command}" if words else command


def _other_shape_finding(seen: RealRun) -> Finding:
    message = (
        f"The advised run has {seen.steps:,} steps, and its schedule {seen.schedule}. The trials "
        "kept the shape of yours, so scale the script's warm-up and milestones to that length."
    )
    return Finding(code="script_schedule_differs", severity="warning", message=message)


def _keeps_ratios(baseline: RealRun, new: RealRun) -> bool:
    """Return whether the parameter groups' learning rates have the same ratios in both runs."""
    return len(baseline.peak_lrs) == len(new.peak_lrs) and all(
        math.isclose(before * new.peak_lr, after * baseline.peak_lr, rel_tol=_SAME_SHAPE)
        for before, after in zip(baseline.peak_lrs, new.peak_lrs, strict=True)
    )


def _is_same_shape(baseline: RealRun, new: RealRun) -> bool:
    """Compare the mean learning rate in each tenth of the two runs, as a share of the peak."""

    def shape(run: RealRun) -> Any:
        tenths = np.array_split(np.repeat(run.lrs, 10 if len(run.lrs) < 1000 else 1), 10)
        return np.array([tenth.mean() / (run.peak_lr or 1) for tenth in tenths])

    return bool(np.abs(shape(baseline) - shape(new)).max() <= _SAME_SHAPE)
