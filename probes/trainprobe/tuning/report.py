"""What a study says: as each trial ends, and at its own end."""

import math

from trainprobe.failure import Failure
from trainprobe.reporting import events
from trainprobe.reporting.reporter import Reporter
from trainprobe.tuning import charts
from trainprobe.tuning.hints import hints_about
from trainprobe.tuning.importance import FEWEST_TRIALS, by_length, effects
from trainprobe.tuning.study import Study
from trainprobe.tuning.trial import Start, Trial, length_in_words
from trainprobe.tuning.verdict import Verdict, judge
from trainprobe.words import counted

_STEPS_OF_PROGRESS = 1000
_KEPT = "Yours. Its effect could not be told from chance."
# With any of these, the check may not show what the real run would.
_DOUBTS = {
    *("assumed_steps", "tuned_on_training_loss", "study_no_seed", "script_gradients_pile_up"),
    *("script_length_assumed", "script_schedule_assumed", "script_schedule_differs"),
    *("script_left_in_eval", "script_loss_changes"),
}


def tell_of(out: Reporter, study: Study, trial: Trial) -> None:
    """Call it once for each trial, before the next is given its outcome."""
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


def show_progress(out: Reporter, study: Study, label: str, under_way: float = 0) -> None:
    share = min(1, (study.spent + under_way) / study.budget)
    out.progress(round(share * _STEPS_OF_PROGRESS), _STEPS_OF_PROGRESS, label)


def conclude_early(out: Reporter, study: Study) -> None:
    if (winner := study.winner) and (start := study.start):
        best = f"The best so far is {start.in_words(winner.settings)}, which has not been checked."
        out.summary(f"It was cancelled before its answer. {best}")


def conclude(out: Reporter, study: Study, seconds: float) -> Failure | None:
    """Gives the study's failure, if it has no answer."""
    start = study.start
    assert start
    _note_trouble(out, study)
    verdict = judge(study, start)
    _say_what_mattered(out.within("search"), study, start)
    if verdict:
        _say_how_it_checked(out.within("check"), verdict, start)
    has_answer = verdict is not None and verdict.has_answer
    if verdict and has_answer:
        _answer(out, study, verdict, start)
    out.summary(headline := _headline(study, verdict, start))
    work = [trial.outcome.work for trial in study.trials if trial.outcome]
    totals = {name: sum(getattr(each, name) for each in work) for name in events.Cost.model_fields}
    out.emit(events.Finished(cost=events.Cost.model_validate(totals | {"seconds": seconds})))
    return None if has_answer else Failure(cause=headline)


def _answer(out: Reporter, study: Study, verdict: Verdict, start: Start) -> None:
    is_adopted = verdict.is_adopted
    best = (start.own or {}) | (verdict.advice.settings if is_adopted else {})
    for name in start.space:
        about = "The best that was found." if is_adopted else "Yours, which nothing beat."
        about = _KEPT if is_adopted and name in verdict.advice.kept else about
        out.emit(events.Value(name=name, value=best.get(name), label=name, help=about))
    if is_adopted and (checked := verdict.checks[0].outcome):
        for finding in checked.findings:
            out.emit(finding)
        found = {f.code for t in study.trials if t.outcome for f in t.outcome.findings}
        settings = [_changed(name, verdict, start, bool(found & _DOUBTS)) for name in start.space]
        _advise(out, checked.recipe, settings)
    else:
        why = "Yours. Nothing that was tried beat it."
        settings = [
            events.Setting(name=name, value=value, reason=why, confidence="low")
            for name, value in best.items()
        ]
        _advise(out, start.recipe, settings)


def _advise(out: Reporter, recipe: events.Recipe | None, settings: list[events.Setting]) -> None:
    if recipe:
        out.emit(recipe.model_copy(update={"settings": settings}))


def _changed(name: str, verdict: Verdict, start: Start, is_doubtful: bool) -> events.Setting:
    own, advice = (start.own or {}).get(name), verdict.advice
    if name in advice.kept:
        return events.Setting(name=name, value=own, reason=_KEPT, confidence="low")
    value = advice.settings[name]
    reason = "The winner's." if own is None else f"Yours is {own}."
    is_proved = verdict.own_score is not None and not (verdict.checks[0].halvings or is_doubtful)
    return events.Setting(
        name=name,
        value=value,
        reason="As yours." if own == value else reason,
        confidence="medium" if is_proved and name not in advice.unproved else "low",
    )


def _headline(study: Study, verdict: Verdict | None, start: Start) -> str:
    if verdict is None:
        if not study.candidates():
            return "The space holds nothing but your own settings. Widen it."
        return "Every trial blew up or failed, so there is no answer. Try lower rates."
    words = start.in_words(verdict.advice.settings)
    halvings = verdict.checks[0].halvings
    where = f"Over {length_in_words(halvings)}, {_seeds(verdict, start)}"
    ours, own = _score(verdict.score, start), verdict.own_score
    if not math.isfinite(verdict.score):
        sequel = "Keep your settings." if verdict.has_answer else "There is no answer."
        has_failed = any(trial.state == "failed" for trial in verdict.checks)
        fate = "ended in an error, twice," if has_failed else "blew up"
        return f"The best trial, {words}, {fate} {_seeds(verdict, start)}. {sequel}"
    if own is None and not verdict.is_adopted:
        return "Nothing beat your settings each time that they ran to their end: keep them."
    if own is None:
        why = "Yours failed, so" if verdict.own_checks else "With no `--own`,"
        result = f"{where}, its {start.metric} was {ours}"
        result += f". {why} there is nothing to compare that with."
        return f"The best found: {words}. {result}{_caveats(verdict)}"
    yours = f"yours was {_score(own, start)}" if math.isfinite(own) else "yours blew up"
    if verdict.is_adopted:
        unproved = " A budget of 5 would check the whole run." * bool(halvings)
        result = f"{where}, its {start.metric} was {ours}, and {yours}."
        return f"Use {words}. {result}{_caveats(verdict)}{unproved}"
    luck = ", a gain that may be luck" if verdict.score < own else ""
    return (
        f"Nothing beat your settings: keep them. {where}, the best trial's {start.metric} was "
        f"{ours}, and {yours}{luck}."
    )


def _caveats(verdict: Verdict) -> str:
    kept, unproved = verdict.advice.kept, verdict.advice.unproved
    text = f" Keep your {_names(kept)}: no effect could be told from chance." * bool(kept)
    return text + f" The trials cannot tell if changing {_names(unproved)} helps." * bool(unproved)


def _names(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _say_what_mattered(out: Reporter, study: Study, start: Start) -> None:
    lengths, shares = by_length(study.candidates()), effects(start.space, study.candidates())
    tried = " and ".join(
        f"{counted(len(trials), 'trial')} of {length_in_words(halvings)}"
        for halvings, trials in lengths.items()
    )
    enough = any(len(trials) >= FEWEST_TRIALS for trials in lengths.values())
    for name, share in shares.items():
        about = "The share of the differences in the trials' ranks that this setting explains."
        _value(out, f"effect of {name}", share, f"Effect of {name}", about, "share")
    _value(out, "spent", study.spent, "Spent", "The study's cost, in real runs.")
    if shares:
        most_first = sorted(shares, key=shares.__getitem__, reverse=True)
        effect = f"What mattered: {_names(most_first)}."
        effect += " The other settings showed no clear effect." * (len(shares) < len(start.space))
    elif enough:
        effect = "In these, no setting's effect can be told from chance."
    else:
        effect = "That is too few to tell which settings mattered."
    if start.band and "lr" not in shares and enough:
        effect += " The rate search had already narrowed `lr`."
    out.summary(f"{tried or 'No trials'}. {effect}")


def _say_how_it_checked(out: Reporter, verdict: Verdict, start: Start) -> None:
    about = f"The {start.metric} in runs that had no part in choosing the winner."
    _value(out, "best", start.sign * verdict.score, "With the winner", about)
    if (own := verdict.own_score) is not None:
        _value(out, "own", start.sign * own, "With your settings", about)
    picked, beside = verdict.winner, ", beside your settings" * bool(verdict.own_checks)
    if kept := verdict.advice.kept:
        beside = f" with your {_names(kept)}{beside}"
    out.summary(
        f"Trial {picked.number} won, with {_score(picked.score, start)} over "
        f"{length_in_words(picked.halvings)}. It was checked {_seeds(verdict, start)}{beside}."
    )


def _note_trouble(out: Reporter, study: Study) -> None:
    if failed := [t for t in study.trials if t.role != "start" and t.state == "failed"]:
        assert failed[0].outcome and failed[0].outcome.failure
        first = f"The first, {failed[0].title(study.start)}: {failed[0].outcome.failure.cause}"
        out.finding("warning", "trials_failed", f"{counted(len(failed), 'trial')} failed. {first}")


def _value(out: Reporter, name: str, value: float, label: str, about: str, unit: str = "") -> None:
    known = value if math.isfinite(value) else None
    out.emit(
        events.Value(stage=out.stage, name=name, value=known, unit=unit, label=label, help=about)
    )


def _seeds(verdict: Verdict, start: Start) -> str:
    if not start.has_seeds:
        return f"in {counted(len(verdict.checks), 'more run')}"
    return f"on {len(verdict.checks)} other seeds" if len(verdict.checks) > 1 else "on another seed"


def _score(score: float, start: Start) -> str:
    """Close trials differ in the fourth digit."""
    return f"{start.sign * score:.4g}"
