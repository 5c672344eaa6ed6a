"""The search's summaries: its plan, its answer so far, and its final answer."""

import math
from typing import Any

from trainprobe.engine.schedules import warmup_steps
from trainprobe.probes.lr_search.allowance import (
    FULL_RUN_BUDGET,
    HARD_SHARE,
    PLANNED_SHARE,
    Allowance,
)
from trainprobe.probes.lr_search.search import DECAY, RungSearch
from trainprobe.probes.lr_search.verdict import LrVerdict
from trainprobe.trials.context import ProbeContext
from trainprobe.words import chance, counted, duration, number


def plan(allowance: Allowance) -> str:
    share = float(f"{allowance.planned:.2g}")
    cost = f"{number(100 * share)}% of the real run" if share <= 1 else f"{number(share)} runs"
    what = f"short trials that cost about {cost}"
    what = "short trials and then full runs" if allowance.has_full_runs else what
    seconds = min(allowance.expected * allowance.run_seconds, allowance.seconds)
    return (
        f"No answer yet. The plan is to train {what}{_time_clause(seconds)}. If you stop it, with "
        "Ctrl-C or by cancelling, you get the best answer so far."
    )


def so_far(verdict: LrVerdict, context: ProbeContext) -> str:
    seen = f"So far, from trials of {counted(verdict.trial_steps or 0, 'step')}"
    if verdict.is_kept:
        return f"{seen}: nothing is likely to beat your learning rate of {number(verdict.lr or 0)}."
    wanted: dict[str, Any] = {"lr": verdict.lr}
    if verdict.adds_decay:
        wanted |= {"schedule": DECAY, "warmup_steps": warmup_steps(context.schedule.steps)}
    how = f" To train with it now: `{context.exec_command(wanted)}`" if context.exec_command else ""
    return f"{seen}: use {describe_change(verdict)}.{how}"


def describe_change(verdict: LrVerdict) -> str:
    """Describe the advised run, as in "a peak learning rate of 0.01 with a cosine decay"."""
    decay = f" with a {DECAY} decay" * verdict.adds_decay
    length = f", for only {verdict.steps:,} steps" if verdict.steps else ""
    return f"a peak learning rate of {number(verdict.lr or 0)}{decay}{length}"


def band(verdict: LrVerdict) -> str:
    if not (verdict.lr_low and verdict.lr_high):
        return ""
    return (
        f"The best learning rate is probably between {number(verdict.lr_low)} and "
        f"{number(verdict.lr_high)}."
    )


def headline(verdict: LrVerdict, search: RungSearch, allowance: Allowance, basis: str) -> str:
    """Return the final summary. `basis` names what the trials were scored on."""
    if verdict.lr is None:
        if search.rungs and not any(rung.has_survivor for rung in search.rungs):
            return "Cannot tell: every trial diverged."
        failure = "lowered the loss" if search.rungs else "fitted into the budget"
        return f"Cannot tell: no trial {failure}."
    lr, odds = number(verdict.lr), verdict.chance_to_beat_own
    if verdict.action == "change":
        verb = "Use" if verdict.lr_low or verdict.steps else "Unsure: try"
        return f"{verb} {describe_change(verdict)}. {evidence(verdict, basis)}"
    if verdict.measured:
        return f"Keep your learning rate of {lr}: in full runs, it was as good as any other."
    if verdict.action == "keep":
        return (
            f"Keep your learning rate of {lr}: short trials put the chance that it is within 2x "
            f"of the best at {chance(verdict.chance_of_hit or 0)}."
        )
    parts = [
        f"Cannot tell yet whether anything beats your learning rate of {lr}, so keep it for now."
    ]
    if verdict.forecast and odds and odds > 0.5:
        guess = number(2**verdict.forecast.answer) + f" with a {DECAY} decay" * search.adds_decay
        parts.append(
            f"The best guess is {guess}, and its chance of beating yours is {chance(odds)}."
        )
    return " ".join([*parts, remedy(search, allowance)])


def evidence(verdict: LrVerdict, basis: str) -> str:
    """Return the sentence that justifies a change."""
    if verdict.measured:
        return compare_full_runs(basis, *verdict.measured)
    if verdict.steps:
        return "A trial of that length had begun to overfit, so the full run should end worse."
    if not verdict.lr_low:
        diverged_at = number(verdict.diverged_at or 0)
        return f"No trial clearly lowered the loss, and one at {diverged_at} raised it."
    if (odds := verdict.chance_to_beat_own) is None:
        return "That is predicted from short trials."
    if verdict.gain and verdict.gain >= 0.01:
        return (
            f"Short trials predict a final loss roughly {verdict.gain:.0%} below yours. The "
            f"chance that it beats your settings is {chance(odds)}."
        )
    return f"Short trials put the chance that it beats your settings at {chance(odds)}."


def compare_full_runs(basis: str, advised: float, baseline: float) -> str:
    digits = 3 if number(advised) != number(baseline) else 5
    yours = (
        f"against {baseline:.{digits}g} with your settings"
        if math.isfinite(baseline)
        else "while your settings diverged"
    )
    return f"In a full run, the {basis} ended at {advised:.{digits}g}, {yours}."


def remedy(search: RungSearch, allowance: Allowance) -> str:
    """Return a sentence with the flag that would give a surer answer, and its time."""
    flag = "--max-steps" if allowance.is_capped else None
    flag = "--max-seconds" if search.runner.budget.was_short_of_time else flag
    if flag:
        seconds = (allowance.budget or PLANNED_SHARE) * allowance.run_seconds
        return f"Leaving out `{flag}` would run longer trials{_time_clause(seconds)}."
    if allowance.budget and allowance.budget < PLANNED_SHARE:
        seconds = HARD_SHARE * allowance.run_seconds
        return f"`--budget {HARD_SHARE}` would run longer trials{_time_clause(seconds)}."
    if allowance.total < FULL_RUN_BUDGET and not allowance.has_full_runs:
        seconds = FULL_RUN_BUDGET * allowance.run_seconds
        return (
            f"`--budget {FULL_RUN_BUDGET}` would measure it with full runs{_time_clause(seconds)}."
        )
    return "Another `--seed` would give a second opinion."


def _time_clause(seconds: float) -> str:
    if not seconds:
        return ""
    return ", in under a minute" if seconds < 60 else f", in about {duration(seconds)}"
