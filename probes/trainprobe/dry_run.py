"""`trainprobe check`: one step of a workload, described."""

import time
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from trainprobe.options import Probe
from trainprobe.scripts.session import open_script
from trainprobe.scripts.sources import Draw
from trainprobe.session import open_context
from trainprobe.words import counted, duration, number, size
from trainprobe.workloads.script import Script, as_script


def dry_run(target: str | Script, params: dict[str, Any], device: str) -> list[tuple[str, str]]:
    """Facts about the workload or the script, each with a label."""
    script = as_script(target)
    if script is None:
        return list(_one_step(target, params, device).items())
    with open_script(script, params, seed=0, device=device) as opened:
        facts = opened.run.facts() | _one_step(opened.workload, {}, opened.device)
    facts["rate flag"] = opened.adviser(weight_decay=None).describe_flag()
    return [*facts.items(), *((note.severity, note.message) for note in opened.run.findings)]


def _one_step(target: object, params: dict[str, Any], device: str) -> dict[str, str]:
    plain = Probe(kind="check")
    with open_context(
        target, plain, params, seed=0, device=device, cache=None, emit=_ignore
    ) as context:
        trainer, workload = context.trainer, context.trainer.workload
        weights = list(trainer.model.parameters())
        trained = sum(p.numel() for p in trainer.parameters if p.requires_grad)
        [batch], outputs = trainer.stream.peek(1), []
        # The first step pays for starting loaders and kernels, so the second is the one timed.
        with trainer.model.register_forward_hook(lambda _, __, out: outputs.append(_shape(out))):
            loss = float(trainer.step(0.0))
        began = time.perf_counter()
        float(trainer.step(0.0))
        seconds = time.perf_counter() - began
        assumed = "" if workload.steps else " (assumed: the workload gives no `steps`)"
        val, length = trainer.first_of_val(1), trainer.stream.length
        return {
            "model": f"{type(trainer.model).__name__}, {sum(p.numel() for p in weights):,} "
            f"parameters ({size(sum(p.nbytes for p in weights))}), {trained:,} trained",
            "optimizer": " + ".join(type(optimizer).__name__ for optimizer in trainer.optimizers)
            + f" at {number(trainer.rates.own)}, {counted(len(trainer.rates.groups), 'group')}",
            "train": counted(length, "batch", "batches") if length else "a stream",
            "batch": _shape(batch),
            "val batch": _shape(val[0]) if val else "none",
            "output": outputs[-1] if outputs else "none: `step` calls the model's parts",
            "loss": number(loss),
            "step": f"{duration(seconds)} on {trainer.device}, in {workload.precision}",
            "real run": f"{context.schedule.steps:,} steps{assumed}, "
            f"{context.run_examples:,} examples, "
            f"about {duration(seconds * context.schedule.steps)}",
        }


def _ignore(_: object) -> None:
    pass


def _shape(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {_shape(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple) and len(value) <= 6:
        return f"({', '.join(map(_shape, value))})"
    return "drawn by the script itself" if isinstance(value, Draw) else type(value).__name__
