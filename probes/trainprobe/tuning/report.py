"""Emits a study's events: after each trial, and when the study ends."""

import math

from trainprobe.failure import Failure
from trainprobe.reporting import events
from trainprobe.reporting.reporter import Reporter
from trainprobe.tuning import charts, importance, wording
from trainprobe.tuning.check import FinalCheck, check_result
from trainprobe.tuning.hints import hints_about
from trainprobe.tuning.study import Study
from trainprobe.tuning.trial import Start, Trial
from trainprobe.words import counted

_PROGRESS_TOTAL = 1000
_NO_EFFECT = "Your value. Changing it showed no clear effect."
_UNBEATEN = "Your value. No trial beat your settings."
# After any of these findings, the check may not predict the real run.
_LOW_CONFIDENCE_CODES = {
    "assumed_steps",
    "script_gradients_pile_up",
    "script_left_in_eval",
    "script_length_assumed",
    "script_loss_changes",
    "script_schedule_assumed",
    "script_schedule_differs",
    "study_no_seed",
    "tuned_on_training_loss",
}


def emit_trial(out: Reporter, study: Study, trial: Trial) -> None:
    """Emit a finished trial's events. Call this before the next trial is given its outcome."""
    if not (trial.outcome and (start := study.start)):
        return
    if trial.outcome.start:
        options = start.setup.options | {"budget": study.budget}
        out.emit(events.Started.model_validate(dict(start.setup) | {"options": options}))
        charts.draw(out, start)
        for finding in trial.outcome.findings:
            out.emit(finding)
        if hints := hints_about(start):
            out.finding("note", "space_hint", " ".join(hints))
    elif trial.role != "start":
        charts.add_rows(out, start, trial, study)


def show_progress(out: Reporter, study: Study, label: str, in_progress: float = 0) -> None:
    """Emit the share of the budget that is spent, counting `in_progress` runs of current work."""
    share = min(1, (study.spent + in_progress) / study.budget)
    out.progress(round(share * _PROGRESS_TOTAL), _PROGRESS_TOTAL, label)


def conclude_cancelled(out: Reporter, study: Study) -> None:
    if (winner := study.winner) and (start := study.start):
        best = start.format_settings(winner.settings)
        out.summary(f"The study was cancelled. Its best trial ({best}) has not been checked.")


def conclude(out: Reporter, study: Study, seconds: float) -> Failure | None:
    """Emit a finished study's answer. Return a failure if it has none."""
    start = study.start
    assert start
    result = check_result(study, start)
    _report_failed_trials(out, study)
    _report_search(out.within("search"), study, start)
    if result:
        _report_check(out.within("check"), result, start)
    has_answer = result is not None and result.has_answer
    if result and result.is_adopted:
        _advise_winner(out, study, result, start)
    elif has_answer:
        _advise_baseline(out, start)
    headline = wording.headline(study, result, start)
    out.summary(headline)
    work = [trial.outcome.work for trial in study.trials if trial.outcome]
    totals = {name: sum(getattr(each, name) for each in work) for name in events.Cost.model_fields}
    out.emit(events.Finished(cost=events.Cost.model_validate(totals | {"seconds": seconds})))
    return None if has_answer else Failure(cause=headline)


def _advise_winner(out: Reporter, study: Study, result: FinalCheck, start: Start) -> None:
    values = (start.own or {}) | result.advice.settings
    for name in start.space:
        about = _NO_EFFECT if name in result.advice.reverted else "The best value that was found."
        out.emit(events.Value(name=name, value=values.get(name), label=name, help=about))
    checked = result.checks[0].outcome
    assert checked
    for finding in checked.findings:
        out.emit(finding)
    codes = {f.code for trial in study.trials if trial.outcome for f in trial.outcome.findings}
    is_reliable = (
        result.baseline_score is not None
        and result.checks[0].rung == 0
        and not codes & _LOW_CONFIDENCE_CODES
    )
    settings = [_advised_setting(name, result, start, is_reliable) for name in start.space]
    _emit_recipe(out, checked.recipe, settings)


def _advised_setting(
    name: str, result: FinalCheck, start: Start, is_reliable: bool
) -> events.RecipeSetting:
    baseline, advice = (start.own or {}).get(name), result.advice
    if name in advice.reverted:
        return events.RecipeSetting(name=name, value=baseline, reason=_NO_EFFECT, confidence="low")
    value = advice.settings[name]
    if baseline == value:
        reason = "The same as your value."
    elif baseline is None:
        reason = "The best trial's value."
    else:
        reason = f"Your value is {baseline}."
    return events.RecipeSetting(
        name=name,
        value=value,
        reason=reason,
        confidence="medium" if is_reliable and name not in advice.untested else "low",
    )


def _advise_baseline(out: Reporter, start: Start) -> None:
    values = start.own or {}
    for name in start.space:
        out.emit(events.Value(name=name, value=values.get(name), label=name, help=_UNBEATEN))
    settings = [
        events.RecipeSetting(name=name, value=value, reason=_UNBEATEN, confidence="low")
        for name, value in values.items()
    ]
    _emit_recipe(out, start.recipe, settings)


def _report_failed_trials(out: Reporter, study: Study) -> None:
    if failed := [t for t in study.trials if t.role != "start" and t.state == "failed"]:
        first = failed[0]
        assert first.outcome and first.outcome.failure
        out.finding(
            "warning",
            "trials_failed",
            f"{counted(len(failed), 'trial')} failed. The first error was in "
            f"{first.title(study.start)}: {first.outcome.failure.cause}",
        )


def _report_search(out: Reporter, study: Study, start: Start) -> None:
    effects = importance.effects(start.space, study.candidates())
    for name, share in effects.items():
        about = "The share of the variance in the trials' ranking that this setting explains."
        _emit_value(out, f"effect of {name}", share, f"Effect of {name}", about, "share")
    _emit_value(out, "spent", study.spent, "Spent", "The study's cost, in full runs.")
    out.summary(wording.search_summary(study, start, effects))


def _report_check(out: Reporter, result: FinalCheck, start: Start) -> None:
    about = f"The {start.metric} in the final check, which played no part in choosing the winner."
    _emit_value(out, "best", start.sign * result.score, "With the winner", about)
    if (baseline := result.baseline_score) is not None:
        _emit_value(out, "own", start.sign * baseline, "With your settings", about)
    out.summary(wording.check_summary(result, start))


def _emit_recipe(
    out: Reporter, recipe: events.Recipe | None, settings: list[events.RecipeSetting]
) -> None:
    if recipe:
        out.emit(recipe.model_copy(update={"settings": settings}))


def _emit_value(
    out: Reporter, name: str, value: float, label: str, about: str, unit: str = ""
) -> None:
    finite = value if math.isfinite(value) else None
    out.emit(
        events.Value(stage=out.stage, name=name, value=finite, unit=unit, label=label, help=about)
    )
