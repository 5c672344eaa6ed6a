"""What a hand-written loop's first steps and its rehearsal say of the real run."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.dropout import _DropoutNd

from trainprobe.engine.data.loaders import stated_batch_size
from trainprobe.errors import WorkloadError
from trainprobe.reporting.events import Finding
from trainprobe.scripts import validation
from trainprobe.scripts.knobs import BATCH, Knob
from trainprobe.scripts.loop import extrapolation
from trainprobe.scripts.loop.first_steps import ACTS, FirstSteps
from trainprobe.scripts.loop.rehearsal import Rehearsal
from trainprobe.scripts.loop.rewinding import Place
from trainprobe.scripts.loop.watcher import Watcher
from trainprobe.scripts.real_run import (
    PLATEAU,
    RealRun,
    assumed_length,
    assumed_schedule,
    unfreezes,
)
from trainprobe.scripts.sources import Sampler, length_of, plain_loader
from trainprobe.words import counted
from trainprobe.workloads.defaults import ASSUMED_STEPS


@dataclass(frozen=True, kw_only=True)
class HandLoop:
    """What a later start needs to know, in order to drive the loop."""

    run: RealRun
    #: The loops around the step, the outermost first.
    places: list[Place]
    #: Those that step, by the order in which they are made.
    optimizers: list[int]
    backwards: int
    is_plain: bool
    val: Any


def rehearse(watcher: Watcher, first: FirstSteps, knobs: list[Knob]) -> HandLoop:
    """The script stands at the end of its first steps, and is of no more use afterwards."""
    variables, made = watcher.stop_watching(), list(watcher.optimizers)
    if watcher.acts:
        raise WorkloadError(ACTS)
    source, batches = first.source, first.batches_in_step
    if batches != first.usual.backwards:
        first.quirks["does not call backward once for each batch"] = None
    rehearsal = Rehearsal(watcher, first)
    rehearsal.run()

    batch_size, basis = _batch_size(watcher, source, knobs)
    length = length_of(source)
    epoch = math.ceil(length / batches) if length and math.isfinite(length) else None
    val = validation.choose(watcher.evaluated_on, source, variables)
    run = RealRun(
        rates=first.rates,
        batch_size=batch_size,
        accumulation=batches,
        clip=next(iter(first.usual.clips), None),
        precision=watcher.precision,
        by_epochs=False,
        optimizer_place=watcher.optimizers[first.optimizers[0]],
        evidence={
            "loop": f"written by hand, on batches from {_name(source)}",
            "length": "counted in a rehearsal",
            "schedule": "read at each step of the rehearsal",
            "batch size": basis,
            "clipping": "from its calls of clip_grad_norm_",
            "precision": "from autocast, as the model ran",
            "validation": "none seen" if val is None else _name(val),
        },
    )
    steps = _length(run, rehearsal, knobs, epoch, watcher.process.script.steps)
    if steps > run.steps:
        groups = [group for optimizer in made for group in optimizer.param_groups]
        why = f"Past step {run.steps:,} the rate is not known, and was taken to stay as it was."
        how = extrapolation.continue_rates(run.rates, steps, rehearsal, variables, groups)
        run.evidence["schedule"] = f"read in a rehearsal, and {how or 'the rest assumed'}"
        run.findings += [] if how else [assumed_schedule(why)]
    del run.rates.highest[steps:]
    stopper = extrapolation.stated_steps(knobs, steps)
    is_counted = watcher.process.script.steps or (stopper and stopper.number <= steps + 1)
    run.by_epochs = bool(epoch and not is_counted and _is_whole_passes(steps, length, batches))
    run.findings += _findings(first, rehearsal)
    _keep_stepping_groups(run, made, first)
    for weight in first.weights:  # `val` may keep the script's variables alive
        weight.grad, weight.data = None, torch.empty(0, dtype=weight.dtype, device=weight.device)
    return HandLoop(
        run=run,
        places=[loop.place for loop in rehearsal.loops],
        optimizers=sorted(
            made.index(optimizer) for optimizer in first.optimizers if optimizer in made
        ),
        backwards=first.usual.backwards,
        is_plain=not first.quirks,
        val=val,
    )


def _keep_stepping_groups(run: RealRun, made: list[Any], first: FirstSteps) -> None:
    owners = [optimizer for optimizer in made for _ in optimizer.param_groups]
    pairs = zip(owners, run.rates.peaks, strict=False)
    run.rates.peaks = [peak for owner, peak in pairs if owner in first.optimizers]


def _length(
    run: RealRun, rehearsal: Rehearsal, knobs: list[Knob], epoch: int | None, given: int | None
) -> int:
    seen = run.steps
    if given:
        run.evidence["length"] = "as given"
        return given
    stated, looped = (
        extrapolation.stated_steps(knobs, seen),
        extrapolation.steps_of_loops(rehearsal.loops, seen, epoch),
    )
    planned = min(filter(None, (int(stated.number) if stated else None, looped)), default=None)
    if rehearsal.has_second_phase:
        why = "The script goes on with another optimizer, and only the first one's part is probed."
        run.findings.append(assumed_length(seen, why))
        return seen
    if not looped and not stated and any(loop.reads_clock for loop in rehearsal.loops):
        run.evidence["length"] = "assumed"
        run.findings.append(
            assumed_length(ASSUMED_STEPS, "The script trains for a length of time.")
        )
        return ASSUMED_STEPS
    if rehearsal.cut_short:
        why = f"The rehearsal {rehearsal.cut_short.rstrip('.')}, after {counted(seen, 'step')}."
    elif rehearsal.ends_on_evaluation and looped and planned and planned > seen + 1:
        why = "The script seems to stop early when its score stalls, which cannot be foreseen."
    else:
        return seen
    steps = max(seen, planned or ASSUMED_STEPS)
    basis = "the range of its loop" if planned == looped else f"`{stated and stated.name}`"
    run.evidence["length"] = f"from {basis}" if planned else "assumed"
    run.findings.append(assumed_length(steps, why + f" The rest is from {basis}." * bool(planned)))
    return steps


def _is_whole_passes(steps: int, length: Any, batches: int) -> bool:
    """A step may end with its pass, be dropped there, or go on into the next."""
    lengths = {math.ceil(length / batches), max(1, length // batches)}
    return any(steps % each == 0 for each in lengths) or -(steps * batches) % length < batches


def _batch_size(watcher: Watcher, source: Any, knobs: list[Knob]) -> tuple[int | None, str]:
    """With how it is known. The input's first dimension may be time, or count tokens."""
    if stated := stated_batch_size(plain_loader(source)):
        return stated, "the loader's"
    shape = () if watcher.inputs is None else watcher.inputs.shape
    for knob in knobs:
        if BATCH.fullmatch(knob.word) and knob.value and (not shape or knob.value in shape[:2]):
            return int(knob.value), f"from `{knob.name}`"
    return (shape[0], "the first dimension of the model's input") if shape else (None, "not seen")


def _name(source: Any) -> str:
    if source is None:
        return "its own code"
    if isinstance(source, Sampler):
        return str(source)
    length = length_of(source)
    return f"a DataLoader of {counted(int(length), 'batch', 'batches')}" if length else "a stream"


def _findings(first: FirstSteps, rehearsal: Rehearsal) -> list[Finding]:
    findings = [assumed_schedule(PLATEAU)] if rehearsal.has_plateau else []
    if first.uncleared:
        findings.append(_uncleared(first))
    if first.quirks:
        message = (
            f"The script {' and '.join(first.quirks)}. So it takes each step itself, and what "
            "needs raw gradients is left out."
        )
        findings.append(Finding(code="script_own_update", severity="note", message=message))
    if step := rehearsal.unfreezes_at:
        findings.append(unfreezes(f"From step {step:,} on, the script trains more weights."))
    left = rehearsal.left_in_eval
    if steps := [left[each] for each in left if rehearsal.loss_drifts or _has_modes(each)]:
        message = (
            f"From step {min(steps):,} on, the script trains its model in evaluation mode, which "
            "turns off dropout and freezes batch norm. Call model.train() after evaluating. The "
            "trials stay in training mode, so no answer holds until the script does."
        )
        findings.append(Finding(code="script_left_in_eval", severity="warning", message=message))
    elif rehearsal.loss_drifts:
        message = (
            "The script's loss changes as the run goes on, as an annealed weight makes it. Trials "
            "use the loss of its first steps. To probe the later one, turn the annealing off."
        )
        findings.append(Finding(code="script_loss_changes", severity="warning", message=message))
    return findings


def _has_modes(model: nn.Module) -> bool:
    drops = any(isinstance(part, _DropoutNd) and part.p for part in model.modules())
    return drops or any(isinstance(part, _BatchNorm) for part in model.modules())


def _uncleared(first: FirstSteps) -> Finding:
    is_sure = first.surely_never_clears
    some = f"seems not to clear the gradients of {counted(len(first.uncleared), 'parameter')}"
    seen = f"The script {'never clears its gradients' if is_sure else some}"
    return Finding(
        code="script_gradients_pile_up",
        severity="error" if is_sure else "warning",
        message=f"{seen}, so each step adds to all that came before. Call optimizer.zero_grad() "
        "in each step. The trials do clear them, so no answer holds until the script does.",
    )
