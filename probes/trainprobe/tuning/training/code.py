"""Writes the PyTorch code that applies a study's settings."""

from typing import Any

from trainprobe.engine.schedules import WARMUP_SHARE
from trainprobe.probes import recipe_code
from trainprobe.trials.context import ProbeContext
from trainprobe.tuning.space import Settings, as_argument, param_of


def code_for(settings: Settings, context: ProbeContext) -> str:
    given: dict[str, Any] = dict(settings)
    trainer, steps = context.trainer, context.schedule.steps
    schedule = given.get("schedule", context.schedule.name)
    lines = recipe_code.imports(schedule)
    params = {p: as_argument(v) for name, v in settings.items() if (p := param_of(name))}
    params.pop("batch_size", None)  # it has a line of its own, and the factory may not take it
    if params:
        lines.append(f"params = {params!r}  # for the factory")
    lines.append(f"batch_size, steps = {context.batch_size}, {steps}")
    if (clip := given.get("clip", trainer.workload.clip)) is not None:
        lines.append(recipe_code.clip_line(clip))
    if changes := _changes_to_groups(given, context):
        lines.append(f"for group, changes in zip({recipe_code.groups_of(trainer)}, {changes!r}):")
        lines.append("    group.update(changes)")
    lines += recipe_code.lr_lines(trainer, given.get("lr", trainer.rates.baseline))
    warmup = given.get("warmup", 0 if schedule == "custom" else WARMUP_SHARE)
    warmup_steps = max(1, round(warmup * steps))
    lines += recipe_code.schedule_lines(trainer, schedule, steps, warmup_steps)
    if schedule == "custom" and warmup_steps > 1:
        lines.append(
            f"# For the first {warmup_steps} steps, multiply lr by (step + 1) / {warmup_steps}."
        )
    return "\n".join(lines)


def _changes_to_groups(given: dict[str, Any], context: ProbeContext) -> list[dict[str, Any]]:
    rates, keys = context.rewind().rates, []
    if "weight_decay" in given:
        rates.set_weight_decay(given["weight_decay"])
        keys.append("weight_decay")
    if {"beta1", "beta2"} & given.keys():
        rates.set_betas([given.get("beta1"), given.get("beta2")])
        keys += ["betas", "momentum"]
    return rates.settings(keys) if keys else []
