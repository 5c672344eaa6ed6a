"""What a loop's first steps and its dry run say of the real run."""

import math
from typing import Any

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.dropout import _DropoutNd

from trainprobe.engine.data.loaders import stated_batch_size
from trainprobe.engine.ranks import RANKS, is_sharded
from trainprobe.loop import extrapolation
from trainprobe.loop.batches import describe_source, identity_of, length_of, plain_loader
from trainprobe.loop.dry_run import DryRun
from trainprobe.loop.first_steps import OWN_LOSSES, FirstSteps, groups_of
from trainprobe.loop.flags import Flag
from trainprobe.loop.real_run import Note, RealRun
from trainprobe.loop.trainers import TrainerPlan
from trainprobe.loop.variables import Variables
from trainprobe.loop.watcher import Watcher
from trainprobe.words import counted
from trainprobe.workloads.defaults import ASSUMED_STEPS
from trainprobe.workloads.flag_names import BATCH

_ADVERSARIAL = (
    "The script trains models against each other, as a GAN does. Such a loss does not say which "
    "learning rate trains better, so a probe gives no verdict on it. Log a metric of the samples, "
    "such as FID, and run `trainprobe tune --minimize METRIC` on the command."
)


def conclude(
    watcher: Watcher,
    first: FirstSteps,
    dry: DryRun,
    variables: Variables,
    flags: list[Flag],
    plan: TrainerPlan | None,
    given: int | None,
) -> RealRun:
    """`given` is the length that the user gave."""
    source, batches, rates, optimizers = (
        first.source,
        first.batches_in_step,
        first.rates,
        first.scheduled,
    )
    seen, (batch_size, basis) = rates.steps, _batch_size(watcher, source, flags)
    steps, length, doubt = (given, "as given", "") if given else _length(dry, flags, plan)
    notes = [_assumed_length(steps, doubt)] if doubt else []
    schedule = "read in each epoch of a dry run" if dry.has_skipped else "read in a dry run"
    if steps > seen:
        how = extrapolation.continue_rates(
            rates, steps, dry.scheduled, variables, groups_of(optimizers)
        )
        schedule = f"read in a dry run, and the rest {how or 'assumed'}"
        if not how:
            why = (
                f"Past step {rates.steps:,} the rate is not known, and was taken to stay as it was."
            )
            notes.append(_assumed_schedule(why))
    elif dry.has_skipped and len(set(rates.highest)) == 1:
        notes.append(_assumed_schedule("The rate was read only as each epoch began, and stayed."))
    stopper = extrapolation.stated_steps(flags, steps)
    is_counted = given or (stopper and stopper.number <= steps + 1)
    owners = [optimizer for optimizer in optimizers for _ in optimizer.param_groups]
    loop = plan.name if plan else "written by hand"
    return RealRun(
        steps=steps,
        has_known_end=length != "assumed" and not dry.has_second_phase,
        rates=rates.sampled(steps),
        peaks=[p for o, p in zip(owners, rates.peaks, strict=False) if o in first.optimizers],
        first_rate=max(watcher.made_rate(optimizer) for optimizer in first.optimizers),
        has_resumed=any(any(optimizer.state.values()) for optimizer in first.optimizers),
        batch_size=batch_size,
        replicas=RANKS.replicas,
        accumulation=batches,
        clip=next(iter(first.usual.clips), None),
        precision=watcher.precision,
        by_epochs=not is_counted and _is_whole_passes(steps, length_of(source), batches),
        optimizer_place=watcher.optimizers[first.optimizers[0]],
        evidence={
            "loop": f"{loop}, on batches from {describe_source(source)}",
            "length": length,
            "schedule": schedule,
            "batch size": basis,
            "clipping": "from its calls of clip_grad_norm_",
            "precision": "from autocast, as the model ran",
        },
        notes=[*notes, *_on_habits(watcher, first), *_on_later_steps(watcher, first, dry)],
    )


def _length(dry: DryRun, flags: list[Flag], plan: TrainerPlan | None) -> tuple[int, str, str]:
    """The steps, how they are known, and why they may be wrong."""
    seen, stated = dry.steps, extrapolation.stated_steps(flags, dry.steps)
    if dry.has_skipped:  # so the script's own count of steps never got to its limit
        limits = [flag for flag in flags if flag.word.startswith("max_")]
        stated = extrapolation.stated_steps(limits, dry.steps_taken)
        stated = stated or extrapolation.stated_steps(flags, dry.epoch or 0)
    plans = {f"from `{stated.name}`": int(stated.number)} if stated else {}
    plans |= {"from the range of its loop": dry.looped} if dry.looped else {}
    plans = {"the Trainer's": plan.steps} if plan and plan.steps else plans
    basis = min(plans, key=plans.__getitem__, default="assumed")
    planned, by_counting = plans.get(basis), "counted in a dry run"
    if dry.has_second_phase:
        why = "The script goes on with another optimizer, and only the first one's part is probed."
        return seen, by_counting, why
    if not plans and any(loop.reads_clock for loop in dry.loops):
        return ASSUMED_STEPS, basis, "The script trains for a length of time."
    if planned and ((dry.is_cut_short and plan) or (dry.has_skipped and planned < seen)):
        return planned, basis, ""
    if dry.is_cut_short:
        why = f"The dry run ran out of its {dry.seconds:g} s, after {counted(seen, 'step')}."
    elif dry.ends_on_evaluation and (dry.looped or plan) and planned and planned > seen + 1:
        why = "The script seems to stop early when its score stalls, which cannot be foreseen."
    else:
        return seen, by_counting, ""
    rest = f" The rest is {basis}." * bool(planned)
    return max(seen, planned or ASSUMED_STEPS), basis, why + rest


def _is_whole_passes(steps: int, length: Any, batches: int) -> bool:
    """A step may end with its pass, be dropped there, or go on into the next."""
    if not length or not math.isfinite(length):
        return False
    lengths = {math.ceil(length / batches), max(1, length // batches)}
    return any(steps % each == 0 for each in lengths) or -(steps * batches) % length < batches


def _batch_size(watcher: Watcher, source: Any, flags: list[Flag]) -> tuple[int | None, str]:
    """With how it is known. The input's first dimension may be time, or count tokens."""
    if stated := stated_batch_size(plain_loader(source)):
        return stated, "the loader's"
    shape = () if watcher.inputs is None else watcher.inputs.shape
    for flag in flags:
        if BATCH.fullmatch(flag.word) and flag.value and (not shape or flag.value in shape[:2]):
            return int(flag.value), f"from `{flag.name}`"
    return (shape[0], "the first dimension of the model's input") if shape else (None, "not seen")


def _assumed_length(steps: int, why: str) -> Note:
    message = (
        f"{why} A run of {counted(steps, 'step')} was assumed. The answer depends on that length: "
        "if it is wrong, give the right one with --run-steps."
    )
    return Note("script_length_assumed", "warning", message)


def _assumed_schedule(why: str) -> Note:
    message = f"{why} The answer is for that schedule. A factory can state another."
    return Note("script_schedule_assumed", "note", message)


def _on_habits(watcher: Watcher, first: FirstSteps) -> list[Note]:
    notes = [_uncleared(first)] if first.uncleared else []
    if OWN_LOSSES in first.quirks and watcher.critics:
        notes.append(Note("script_adversarial", "warning", _ADVERSARIAL))
    if first.quirks:
        message = (
            f"The script {' and '.join(first.quirks)}. So it takes each step itself, and what "
            "needs raw gradients is left out."
        )
        notes.append(Note("script_own_update", "note", message))
    if RANKS.count > RANKS.replicas == 1 and (
        watcher.wrappers or not any(map(is_sharded, first.weights))
    ):
        message = (
            f"All {RANKS.count} ranks train on the same batches, so the global batch is one "
            "rank's. Give the loader a DistributedSampler, or each rank a seed of its own."
        )
        notes.append(Note("script_same_batches", "warning", message))
    return notes


def _on_later_steps(watcher: Watcher, first: FirstSteps, dry: DryRun) -> list[Note]:
    notes = []
    if dry.has_plateau:
        why = (
            "ReduceLROnPlateau follows the loss, which is not known, so it was taken never to act."
        )
        notes.append(_assumed_schedule(why))
    if step := dry.unfreezes_at:
        message = (
            f"From step {step:,} on, the script trains more weights. The trials leave those out, "
            "and they may need a far lower rate. Probe the script with all of them trained from "
            "the first step."
        )
        notes.append(Note("script_unfreezes", "warning", message))
    sources = set(map(identity_of, watcher.trained_on))
    if dry.changes_data if first.source is None else len(sources) > 1:
        message = (
            "The loop is later given other data than in its first pass, which is all that trials "
            "see. If that is only a part of the data, they overfit: put it all in one DataLoader."
        )
        notes.append(Note("script_data_repeats", "note", message))
    left = dry.left_in_eval
    if steps := [left[each] for each in left if dry.loss_drifts or _has_modes(each)]:
        message = (
            f"From step {min(steps):,} on, the script trains its model in evaluation mode, which "
            "turns off dropout and freezes batch norm. Call model.train() after evaluating. The "
            "trials stay in training mode, so no answer holds until the script does."
        )
        notes.append(Note("script_left_in_eval", "warning", message))
    elif dry.loss_drifts:
        message = (
            "The script's loss changes as the run goes on, as an annealed weight makes it. Trials "
            "use the loss of its first steps. To probe the later one, turn the annealing off."
        )
        notes.append(Note("script_loss_changes", "warning", message))
    return notes


def _has_modes(model: nn.Module) -> bool:
    drops = any(isinstance(part, _DropoutNd) and part.p for part in model.modules())
    return drops or any(isinstance(part, _BatchNorm) for part in model.modules())


def _uncleared(first: FirstSteps) -> Note:
    is_sure = first.surely_never_clears
    some = f"seems not to clear the gradients of {counted(len(first.uncleared), 'parameter')}"
    message = (
        f"The script {'never clears its gradients' if is_sure else some}, so each step adds to all "
        "that came before. Call optimizer.zero_grad() in each step. The trials do clear them, so "
        "no answer holds until the script does."
    )
    return Note("script_gradients_pile_up", "error" if is_sure else "warning", message)
