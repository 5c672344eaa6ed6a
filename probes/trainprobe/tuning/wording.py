"""The sentences of a study's summaries."""

import math
from collections.abc import Iterable

from trainprobe.tuning.check import FinalCheck
from trainprobe.tuning.importance import MIN_TRIALS, by_rung
from trainprobe.tuning.study import Study
from trainprobe.tuning.trial import Start, length_in_words
from trainprobe.words import counted


def headline(study: Study, result: FinalCheck | None, start: Start) -> str:
    """Return the study's answer: what to do, and then the evidence."""
    if result is None:
        if not study.candidates():
            return "The space holds only your current settings. Add other values to it."
        return "Every trial diverged or failed, so there is no answer. Try lower learning rates."
    settings = start.format_settings(result.advice.settings)
    if not math.isfinite(result.score):
        has_failed = any(trial.state == "failed" for trial in result.checks)
        fate = "raised an error twice" if has_failed else "diverged"
        evidence = f"The best trial ({settings}) {fate} in the final check"
        if result.has_answer:
            return f"Keep your settings. {evidence}."
        return f"{evidence}, so there is no answer."

    check = f"In the final check ({_check_conditions(result, start)})"
    score, baseline = _score(result.score, start), result.baseline_score
    if baseline is None and not result.is_adopted:
        return "Keep your settings. They failed on some seeds, but were not beaten on the others."
    if baseline is None:
        reason = "Your settings failed"
        if not result.baseline_checks:
            reason = "Your present settings were not given with `--own`"
        return (
            f"The best settings found are {settings}. {check}, {start.metric} was {score}. "
            f"{reason}, so there is no baseline to compare with.{_caveats(result)}"
        )
    yours = "and yours diverged"
    if math.isfinite(baseline):
        yours = f"and {_score(baseline, start)} with yours"
    if result.is_adopted:
        is_short = result.checks[0].rung > 0
        tip = " A budget of 5 or more would check over the whole run." if is_short else ""
        evidence = f"{check}, {start.metric} was {score} with these settings, {yours}."
        return f"Use {settings}. {evidence}{_caveats(result)}{tip}"
    luck = " That gain may be luck." if result.score < baseline else ""
    return (
        f"Nothing beat your settings: keep them. {check}, {start.metric} was {score} with the "
        f"best trial's settings, {yours}.{luck}"
    )


def search_summary(study: Study, start: Start, effects: dict[str, float]) -> str:
    """Say how many trials the search ran, and which settings had an effect."""
    rungs = by_rung(study.candidates())
    counts = " and ".join(
        f"{counted(len(trials), 'trial')} for {length_in_words(rung)}"
        for rung, trials in rungs.items()
    )
    sentences = [f"Trained {counts}." if counts else "No trial gave a result."]
    has_enough = any(len(trials) >= MIN_TRIALS for trials in rungs.values())
    if effects:
        strongest_first = sorted(effects, key=effects.__getitem__, reverse=True)
        sentences.append(f"The score depended on {_names(strongest_first)}.")
        if len(effects) < len(start.space):
            sentences.append("The other settings showed no clear effect.")
    elif has_enough:
        sentences.append("These trials do not show which settings mattered most.")
    elif counts:
        sentences.append("That is too few to tell which settings mattered.")
    if start.band and "lr" not in effects and has_enough:
        sentences.append("A search at the study's start had already narrowed the range of `lr`.")
    return " ".join(sentences)


def check_summary(result: FinalCheck, start: Start) -> str:
    """Say which trial won, and how it was checked."""
    winner, reverted = result.winner, result.advice.reverted
    changes = f" with your {_names(reverted)}" if reverted else ""
    compared = ", and compared with your settings" if result.baseline_checks else ""
    return (
        f"Trial {winner.number} was the best, and scored {_score(winner.score, start)} over "
        f"{length_in_words(winner.rung)}. It was trained again{changes} "
        f"({_check_conditions(result, start)}){compared}."
    )


def _caveats(result: FinalCheck) -> str:
    text = ""
    if reverted := result.advice.reverted:
        text += f" Keep your {_names(reverted)}, which showed no clear effect."
    if untested := result.advice.untested:
        text += f" The trials could not tell whether changing {_names(untested)} helps."
    return text


def _check_conditions(result: FinalCheck, start: Start) -> str:
    count = len(result.checks)
    if not start.has_seeds:
        seeds = f"repeated {counted(count, 'time')}" if count > 1 else "repeated once"
    else:
        seeds = f"on {count} other seeds" if count > 1 else "on another seed"
    return f"{length_in_words(result.checks[0].rung)}, {seeds}"


def _names(names: Iterable[str]) -> str:
    *others, last = (f"`{name}`" for name in names)
    return f"{', '.join(others)} and {last}" if others else last


def _score(score: float, start: Start) -> str:
    """Format a score with four digits, which close trials need."""
    return f"{start.sign * score:.4g}"
