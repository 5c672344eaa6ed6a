"""The search's summaries: its plan, its answer so far, and its last word."""

import math
from typing import Any

from trainprobe.engine.schedules import warmup_steps
from trainprobe.probes.lr_search.allowance import HARD_SHARE, PLANNED_SHARE, WHOLE_BUDGET, Allowance
from trainprobe.probes.lr_search.search import DECAY, Search
from trainprobe.probes.lr_search.verdict import Verdict
from trainprobe.trials.context import ProbeContext
from trainprobe.words import chance, counted, duration, number


def plan(allowance: Allowance) -> str:
    share = float(f"{allowance.planned:.2g}")
    cost = f"{number(share)} of a run" if share <= 1 else f"{number(share)} runs"
    what = f"short trials that cost about {cost}"
    what = "short trials, and then whole runs" if allowance.is_whole else what
    seconds = min(allowance.expected * allowance.run_seconds, allowance.seconds)
    return (
        f"No answer yet. The plan is {what}{_time(seconds)}. "
        "Stop it at any time for the best answer so far."
    )


def so_far(verdict: Verdict, context: ProbeContext) -> str:
    seen = f"So far, from trials of {counted(verdict.trial_steps or 0, 'step')}"
    if verdict.is_kept:
        return f"{seen}: nothing is likely to beat your learning rate of {number(verdict.lr or 0)}."
    wanted: dict[str, Any] = {"lr": verdict.lr}
    if verdict.adds_decay:
        wanted |= {"schedule": DECAY, "warmup_steps": warmup_steps(context.schedule.steps)}
    how = f" To use it now: `{context.exec_command(wanted)}`" if context.exec_command else ""
    return f"{seen}: {change(verdict)}.{how}"


def change(verdict: Verdict) -> str:
    decay = f" with a {DECAY} decay" * verdict.adds_decay
    length = f", for only {verdict.steps:,} steps" if verdict.steps else ""
    return f"a peak learning rate of {number(verdict.lr or 0)}{decay}{length}"


def band(verdict: Verdict) -> str:
    if not (verdict.lr_low and verdict.lr_high):
        return ""
    return (
        f"The best rate probably lies from {number(verdict.lr_low)} to {number(verdict.lr_high)}."
    )


def headline(verdict: Verdict, search: Search, allowance: Allowance, basis: str) -> str:
    if verdict.lr is None:
        if search.rungs and not any(rung.has_survivor for rung in search.rungs):
            return "Cannot tell: every trial blew up."
        return (
            f"Cannot tell: no trial {'lowered the loss' if search.rungs else 'fitted the budget'}."
        )
    rate, odds = number(verdict.lr), verdict.chance_to_beat_own
    if verdict.action == "change":
        is_sure = verdict.lr_low or verdict.steps
        return (
            f"{'Use' if is_sure else 'Unsure: try'} {change(verdict)}. {evidence(verdict, basis)}"
        )
    if verdict.measured:
        return f"Keep your learning rate of {rate}: in whole runs, it was as good as any."
    if verdict.action == "keep":
        return (
            f"Keep your learning rate of {rate}: from short trials, the chance that it is within "
            f"2x of the best is {chance(verdict.chance_of_hit or 0)}."
        )
    parts = [f"Cannot tell yet whether anything beats your learning rate of {rate}, so it stays."]
    if verdict.forecast and odds and odds > 0.5:
        guess = number(2**verdict.forecast.answer) + f" with a {DECAY} decay" * search.adds_decay
        parts.append(f"The best guess, {guess}, has a chance of {chance(odds)}.")
    return " ".join([*parts, remedy(search, allowance)])


def evidence(verdict: Verdict, basis: str) -> str:
    """For a change."""
    if verdict.measured:
        return ended_at(basis, *verdict.measured)
    if verdict.steps:
        return "A trial of that length had begun to overfit, so the whole run should end worse."
    if not verdict.lr_low:
        ruinous = number(verdict.diverged_at or 0)
        return f"No trial clearly lowered the loss, and one at {ruinous} raised it."
    if (odds := verdict.chance_to_beat_own) is None:
        return "That is predicted from short trials."
    if verdict.gain and verdict.gain >= 0.01:
        return (
            f"From short trials, the final loss should be roughly {verdict.gain:.0%} below yours, "
            f"and the chance of a gain is {chance(odds)}."
        )
    return f"From short trials, the chance that it beats yours is {chance(odds)}."


def ended_at(basis: str, advised: float, own: float) -> str:
    digits = 3 if number(advised) != number(own) else 5
    yours = f"yours at {own:.{digits}g}" if math.isfinite(own) else "yours blew up"
    return f"Trained in full, its {basis} ended at {advised:.{digits}g}, and {yours}."


def remedy(search: Search, allowance: Allowance) -> str:
    """The flag that would give a surer answer, and its time."""
    flag = "--max-steps" if allowance.is_capped else None
    flag = "--max-seconds" if search.runner.budget.was_short_of_time else flag
    if flag:
        seconds = (allowance.budget or PLANNED_SHARE) * allowance.run_seconds
        return f"Leaving out `{flag}` would run longer trials{_time(seconds)}."
    if allowance.budget and allowance.budget < PLANNED_SHARE:
        seconds = HARD_SHARE * allowance.run_seconds
        return f"`--budget {HARD_SHARE}` would run longer trials{_time(seconds)}."
    if allowance.total < WHOLE_BUDGET and not allowance.is_whole:
        seconds = WHOLE_BUDGET * allowance.run_seconds
        return f"`--budget {WHOLE_BUDGET}` would measure it in whole runs{_time(seconds)}."
    return "Another `--seed` would give a second opinion."


def _time(seconds: float) -> str:
    if not seconds:
        return ""
    return ", in under a minute" if seconds < 60 else f", in about {duration(seconds)}"
