"""Generate the lines of PyTorch code that apply a recipe."""

from trainprobe.engine.trainer import Trainer

# The shapes of `schedules.SHAPES`, as source text.
DECAYS = {
    "cosine": "(1 + math.cos(math.pi * done)) / 2",
    "linear": "1 - done",
    "constant": "1.0",
    "wsd": "min(1.0, (1 - done) / 0.2)",
}


def imports(schedule: str) -> list[str]:
    return ["import math"] * (schedule == "cosine") + ["import torch", ""]


def groups_of(trainer: Trainer) -> str:
    """Return the expression for all parameter groups."""
    several = len(trainer.optimizers) > 1
    return (
        "[g for o in optimizers for g in o.param_groups]" if several else "optimizer.param_groups"
    )


def clip_line(clip: float) -> str:
    return f"clip = {clip:.3g}  # for torch.nn.utils.clip_grad_norm_"


def lr_lines(trainer: Trainer, peak: float) -> list[str]:
    lrs = ", ".join(f"{lr:.3g}" for lr in trainer.rates.per_group(peak))
    return [
        f"for group, lr in zip({groups_of(trainer)}, [{lrs}]):",
        '    group["lr"] = group["initial_lr"] = lr',
    ]


def schedule_lines(trainer: Trainer, schedule: str, steps: int, warmup_steps: int) -> list[str]:
    """Return the lines that create the scheduler."""
    if schedule not in DECAYS:
        return ["# Then create your scheduler, with this learning rate as its peak."]
    scheduler = "torch.optim.lr_scheduler.LambdaLR"
    return [
        "",
        "def shape(step):",
        f"    done = (step - {warmup_steps}) / {max(1, steps - warmup_steps)}",
        f"    return (step + 1) / {warmup_steps} if step < {warmup_steps} else {DECAYS[schedule]}",
        "",
        f"schedulers = [{scheduler}(o, shape) for o in optimizers]  # step them after each step"
        if len(trainer.optimizers) > 1
        else f"scheduler = {scheduler}(optimizer, shape)  # step it after each step",
    ]
