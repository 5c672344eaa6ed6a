"""Describing the real run, from what the first steps and the dry run have shown."""

import math
from typing import Any

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.dropout import _DropoutNd

from trainprobe.engine.data import loaders
from trainprobe.engine.ranks import RANKS, is_sharded
from trainprobe.loop import extrapolation
from trainprobe.loop.batches import describe_source, identity_of, length_of
from trainprobe.loop.dry_run import DryRun
from trainprobe.loop.first_steps import SEPARATE_LOSSES, FirstSteps, groups_of
from trainprobe.loop.flags import Flag
from trainprobe.loop.real_run import RealRun, ScriptFinding
from trainprobe.loop.trainers import TrainerPlan
from trainprobe.loop.variables import Variables
from trainprobe.loop.watcher import Watcher
from trainprobe.words import counted
from trainprobe.workloads.defaults import ASSUMED_STEPS
from trainprobe.workloads.flag_names import BATCH_SIZE_NAME

_ADVERSARIAL = (
    "The script trains models against each other, as a GAN does. Such a loss does not show which "
    "learning rate trains better, so a probe gives no advice on it. Log a metric of the samples, "
    "such as FID, and run `trainprobe tune --minimize METRIC` on the command."
)


def conclude(
    watcher: Watcher,
    first: FirstSteps,
    dry: DryRun,
    variables: Variables,
    flags: list[Flag],
    plan: TrainerPlan | None,
    given_steps: int | None,
) -> RealRun:
    """Describe the real run. `given_steps` is its length, if the user gave one."""
    source, accumulation = first.source, first.batches_in_step
    batch_size, batch_size_basis = _batch_size(watcher, source, flags)
    steps, length_basis, doubt = (
        (given_steps, "as given", "") if given_steps else _length(dry, flags, plan)
    )
    schedule_basis, schedule_notes = _complete_schedule(first, dry, variables, steps)
    notes = [_assumed_length(steps, doubt)] if doubt else []
    notes += schedule_notes + _first_step_findings(watcher, first)
    notes += _dry_run_findings(watcher, first, dry)
    limit = extrapolation.stated_steps(flags, steps)
    ends_by_steps = given_steps or (limit and limit.number <= steps + 1)
    owners = [optimizer for optimizer in first.all_optimizers for _ in optimizer.param_groups]
    peaks = zip(owners, first.schedule.peak_lrs, strict=False)
    loop = plan.name if plan else "written by hand"
    return RealRun(
        steps=steps,
        has_known_end=length_basis != "assumed" and not dry.has_second_phase,
        lrs=first.schedule.sampled(steps),
        peak_lrs=[peak for owner, peak in peaks if owner in first.optimizers],
        assumed_peak_lr=max(watcher.assumed_peak_lr(optimizer) for optimizer in first.optimizers),
        has_resumed=any(any(optimizer.state.values()) for optimizer in first.optimizers),
        batch_size=batch_size,
        replicas=RANKS.replicas,
        accumulation=accumulation,
        clip=next(iter(first.typical_step.clips), None),
        precision=watcher.precision,
        by_epochs=not ends_by_steps and _is_whole_epochs(steps, length_of(source), accumulation),
        optimizer_place=watcher.optimizers[first.optimizers[0]],
        evidence={
            "loop": f"{loop}, on batches from {describe_source(source)}",
            "length": length_basis,
            "schedule": schedule_basis,
            "batch size": batch_size_basis,
            "clipping": "by watching for clip_grad_norm_",
            "precision": "by watching for autocast",
        },
        notes=notes,
    )


def _complete_schedule(
    first: FirstSteps, dry: DryRun, variables: Variables, steps: int
) -> tuple[str, list[ScriptFinding]]:
    """Extend the recorded schedule to `steps`. Return how it is known, and any doubt about it."""
    schedule = first.schedule
    if steps > schedule.steps:
        groups = groups_of(first.all_optimizers)
        how = extrapolation.extend_schedule(schedule, steps, dry.scheduler_steps, variables, groups)
        if how:
            return f"read in a dry run, and the rest {how}", []
        why = (
            f"The learning rate after step {schedule.steps:,} is not known, so it was assumed to "
            "stay the same."
        )
        return "read in a dry run, and the rest assumed", [_assumed_schedule(why)]
    if not dry.has_skipped:
        return "read in a dry run", []
    why = "The learning rate was read only at the start of each epoch, where it never changed."
    is_constant = len(set(schedule.highest)) == 1
    return "read in each epoch of a dry run", [_assumed_schedule(why)] if is_constant else []


def _length(dry: DryRun, flags: list[Flag], plan: TrainerPlan | None) -> tuple[int, str, str]:
    """Return the run's optimizer steps, how that number is known, and why it may be wrong."""
    seen, stated = dry.steps, extrapolation.stated_steps(flags, dry.steps)
    if dry.has_skipped:  # the script's step counter then never reached its limit
        limits = [flag for flag in flags if flag.word.startswith("max_")]
        stated = extrapolation.stated_steps(limits, dry.steps_taken)
        stated = stated or extrapolation.stated_steps(flags, dry.epoch_steps or 0)
    candidates = {f"from `{stated.name}`": int(stated.number)} if stated else {}
    if dry.steps_by_ranges:
        candidates["from the range of its loop"] = dry.steps_by_ranges
    if plan and plan.steps:
        candidates = {"the Trainer's": plan.steps}
    basis = min(candidates, key=candidates.__getitem__, default="assumed")
    planned, by_counting = candidates.get(basis), "counted in a dry run"
    if dry.has_second_phase:
        why = "The script goes on with another optimizer, and only the first one's part is probed."
        return seen, by_counting, why
    if not candidates and any(loop.reads_clock for loop in dry.loops):
        return ASSUMED_STEPS, basis, "The script trains for a length of time."
    if planned and ((dry.is_cut_short and plan) or (dry.has_skipped and planned < seen)):
        return planned, basis, ""
    ends_early = (dry.steps_by_ranges or plan) and planned and planned > seen + 1
    if dry.is_cut_short:
        why = f"The dry run ran out of its {dry.seconds:g} s, after {counted(seen, 'step')}."
    elif ends_early and dry.ends_on_evaluation:
        why = "The script seems to stop early when its score stalls, which cannot be foreseen."
    else:
        return seen, by_counting, ""
    rest = f" The rest is {basis}." if planned else ""
    return max(seen, planned or ASSUMED_STEPS), basis, why + rest


def _is_whole_epochs(steps: int, length: Any, batches: int) -> bool:
    """Return whether `steps` makes a whole number of epochs of `length` batches.

    An epoch's leftover batches may make a short step, be dropped, or join the next epoch's first.
    """
    if not length or not math.isfinite(length):
        return False
    lengths = {math.ceil(length / batches), max(1, length // batches)}
    return any(steps % each == 0 for each in lengths) or -(steps * batches) % length < batches


def _batch_size(watcher: Watcher, source: Any, flags: list[Flag]) -> tuple[int | None, str]:
    """Return the batch size, and how it is known.

    The input's shape comes last, because its first dimension may be time or count tokens.
    """
    if stated := loaders.stated_batch_size(loaders.unwrap(source)):
        return stated, "the loader's"
    shape = () if watcher.inputs is None else watcher.inputs.shape
    for flag in flags:
        fits_input = not shape or flag.value in shape[:2]
        if BATCH_SIZE_NAME.fullmatch(flag.word) and flag.value and fits_input:
            return int(flag.value), f"from `{flag.name}`"
    return (shape[0], "the first dimension of the model's input") if shape else (None, "not seen")


def _assumed_length(steps: int, why: str) -> ScriptFinding:
    message = (
        f"{why} A run of {counted(steps, 'step')} was assumed. The answer depends on that length: "
        "if it is wrong, give the right one with --run-steps."
    )
    return ScriptFinding("script_length_assumed", "warning", message)


def _assumed_schedule(why: str) -> ScriptFinding:
    message = f"{why} The answer is for that schedule. A factory can state another."
    return ScriptFinding("script_schedule_assumed", "note", message)


def _first_step_findings(watcher: Watcher, first: FirstSteps) -> list[ScriptFinding]:
    notes = [_uncleared_gradients(first)] if first.uncleared else []
    if SEPARATE_LOSSES in first.quirks and watcher.discriminators:
        notes.append(ScriptFinding("script_adversarial", "warning", _ADVERSARIAL))
    if first.quirks:
        message = (
            f"The script {' and '.join(first.quirks)}. So trials let it take each step itself, and "
            "measurements that need raw gradients are left out."
        )
        notes.append(ScriptFinding("script_own_update", "note", message))
    if RANKS.count > RANKS.replicas == 1 and (
        watcher.wrappers or not any(map(is_sharded, first.weights))
    ):
        message = (
            f"All {RANKS.count} ranks train on the same batches, so the global batch is one "
            "rank's. Give the loader a DistributedSampler, or each rank a seed of its own."
        )
        notes.append(ScriptFinding("script_same_batches", "warning", message))
    return notes


def _dry_run_findings(watcher: Watcher, first: FirstSteps, dry: DryRun) -> list[ScriptFinding]:
    notes = []
    if dry.has_plateau:
        why = "ReduceLROnPlateau depends on the real run's loss, so it was assumed never to act."
        notes.append(_assumed_schedule(why))
    if step := dry.unfreezes_at:
        message = (
            f"From step {step:,} on, the script trains more weights. The trials leave those out, "
            "and they may need a far lower learning rate. Probe the script with all of them "
            "trained from the first step."
        )
        notes.append(ScriptFinding("script_unfreezes", "warning", message))
    sources = set(map(identity_of, watcher.trained_on))
    if dry.changes_data if first.source is None else len(sources) > 1:
        message = (
            "Trials see only the data of the loop's first epoch, and later epochs get other data. "
            "If the first has only part of the data, trials overfit: put all of it in one "
            "DataLoader."
        )
        notes.append(ScriptFinding("script_data_repeats", "note", message))
    in_eval = dry.left_in_eval.items()
    if steps := [step for model, step in in_eval if dry.loss_drifts or _depends_on_mode(model)]:
        message = (
            f"From step {min(steps):,} on, the script trains its model in evaluation mode, which "
            "turns off dropout and freezes batch norm. Call model.train() after evaluating. The "
            "trials stay in training mode, so their results apply only once the script does too."
        )
        notes.append(ScriptFinding("script_left_in_eval", "warning", message))
    elif dry.loss_drifts:
        message = (
            "The script's loss changes as the run goes on, as when a term's weight is annealed. "
            "Trials use the loss of its first steps. To probe the later one, turn the annealing "
            "off."
        )
        notes.append(ScriptFinding("script_loss_changes", "warning", message))
    return notes


def _depends_on_mode(model: nn.Module) -> bool:
    """Return whether the model behaves differently in evaluation mode."""
    drops = any(isinstance(part, _DropoutNd) and part.p for part in model.modules())
    return drops or any(isinstance(part, _BatchNorm) for part in model.modules())


def _uncleared_gradients(first: FirstSteps) -> ScriptFinding:
    is_sure = first.surely_never_clears
    some = f"seems not to clear the gradients of {counted(len(first.uncleared), 'parameter')}"
    message = (
        f"The script {'never clears its gradients' if is_sure else some}, so each step adds to all "
        "that came before. Call optimizer.zero_grad() in each step. The trials do clear them, so "
        "their results apply only once the script does too."
    )
    return ScriptFinding("script_gradients_pile_up", "error" if is_sure else "warning", message)
