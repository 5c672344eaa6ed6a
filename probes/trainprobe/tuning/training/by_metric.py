"""Starts a study that tunes a script by a logged metric.

It finds the script's flags, so that each trial can be launched as a plain command.
"""

import re
from dataclasses import replace

from trainprobe.commands.flags import WEIGHT_DECAY, length_flag, lr_flags, named_flag, tied_lr_flags
from trainprobe.commands.session import OpenScript
from trainprobe.errors import OptionError
from trainprobe.loop.flags import Flag
from trainprobe.tuning.command import LENGTH, SEED, placeholders
from trainprobe.tuning.space import BUILT_IN, Settings, as_spelled, parse_space
from trainprobe.tuning.training import script_flags
from trainprobe.tuning.trial import MAX_RUNG, Length, Start
from trainprobe.workloads.flag_names import LR_NAME

# The default space extends by this factor on each side of the baseline's learning rate.
_DEFAULT_LR_FACTOR = 30
_MIN_STEPS = 50
#: What `trainprobe exec` can set in a script that has no flag for it.
_BY_EXEC = ("lr", "weight_decay", "clip")
_INTERVAL = re.compile(r"(eval|val|valid|validation|test)\w*_(interval|every|freq\w*|steps)\w*")


def find_start(entries: tuple[str, ...], opened: OpenScript) -> Start:
    """Work out the study's `Start`, except for the metric, which the server adds."""
    script, found = opened.script, _flags_of_built_ins(opened)
    entries = entries or _default_space(opened, found)
    space = parse_space(entries)
    configs = script_flags.config_keys(space, opened)
    flags = script_flags.flags_for({n: space[n] for n in space if n not in configs}, opened)
    script_flags.verify_flags(opened, flags, space)
    flags |= {name: found[name] for name in space if name in found}
    by_exec = [name for name in space if name in BUILT_IN and name not in flags]
    if unset := [name for name in by_exec if name not in _BY_EXEC]:
        raise OptionError(
            f"The script has no flag for `{unset[0]}`. Name its own flag or a key of its config, "
            f"as in --{unset[0]} or config.yaml:{unset[0]}."
        )
    length = length_flag(opened.run, opened.flags)
    lengths = _lengths(length, opened) if length not in flags.values() else [Length()]
    args = list(script.args)
    if length and lengths[1:]:
        args = length.set(args, f"{{{LENGTH}}}")
    if SEED not in placeholders(args) and (
        seed := named_flag(opened.flags, r"(random_|manual_)?seed")
    ):
        args = seed.set(args, f"{{{SEED}}}")
    baseline_command = list(replace(script, args=args).words)
    switches = {name: flag for name, flag in flags.items() if flag.off is not None}
    for name, flag in flags.items():
        args = _with_placeholder(flag, args, f"{{{name}}}")
    changes = [word for name in by_exec for word in (f"--{name.replace('_', '-')}", f"{{{name}}}")]
    exec_prefix = ["trainprobe", "exec", *changes, "--"] if changes else []
    baseline_values: Settings = {"lr": opened.run.peak_lr} | script_flags.baseline_values(
        flags, configs
    )
    return Start(
        entries=entries,
        own={
            name: as_spelled(baseline_values[name], space[name])
            for name in space
            if name in baseline_values
        },
        metric="",
        lengths=lengths,
        configs=configs,
        commands={
            "own": baseline_command,
            "candidate": [*exec_prefix, *replace(script, args=args).words],
        },
        switches={
            name: {"true": flag.spellings[0], "false": flag.off[0] if flag.off else ""}
            for name, flag in switches.items()
        },
        has_seeds=SEED in placeholders(baseline_command),
    )


def _with_placeholder(flag: Flag, args: list[str], placeholder: str) -> list[str]:
    if flag.off is None:
        return flag.set(args, placeholder)
    return [placeholder if word == flag.spellings[0] else word for word in flag.set(args, "true")]


def _flags_of_built_ins(opened: OpenScript) -> dict[str, Flag]:
    """Find the script's flags for `lr` and `weight_decay`.

    A learning rate flag is used only if it alone sets the peak. Otherwise `exec` sets that.
    """
    run, found = opened.run, {}
    for flag in lr_flags(run, opened.flags, opened.script)[:1]:
        is_plain = flag.is_declared and LR_NAME.search(flag.word) and flag.number >= run.peak_lr
        if (
            is_plain
            and flag.number <= 1.05 * run.peak_lr
            and not any(tied_lr_flags(flag, run, opened.flags))
        ):
            found["lr"] = flag
    if decay := named_flag(opened.flags, WEIGHT_DECAY):
        found["weight_decay"] = decay
    return found


def _default_space(opened: OpenScript, flags: dict[str, Flag]) -> tuple[str, ...]:
    lr, decay = opened.run.peak_lr, flags["weight_decay"].number if "weight_decay" in flags else 0
    lr_entry = f"lr=log:{lr / _DEFAULT_LR_FACTOR:.3g}..{lr * _DEFAULT_LR_FACTOR:.3g}"
    return (
        (lr_entry, f"weight_decay=log:{decay / 10:.3g}..{decay * 10:.3g}") if decay else (lr_entry,)
    )


def _lengths(flag: Flag | None, opened: OpenScript) -> list[Length]:
    """Return the lengths that the length flag allows, each with two or more validations."""
    if flag is None:
        return [Length()]
    full, steps = int(flag.number), opened.run.steps
    intervals = (f.number for f in opened.flags if _INTERVAL.fullmatch(f.word) and f.number < full)
    shortest = max(1, 2 * max(intervals, default=0), full * _MIN_STEPS / steps)
    values = [full, *(full >> n for n in range(1, MAX_RUNG + 1) if full >> n >= shortest)]
    return [Length(cost=value / full, value=value) for value in values]
