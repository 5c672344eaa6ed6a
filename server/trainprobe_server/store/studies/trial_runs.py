"""The runs that train a study's trials: queueing them, and reading their outcomes."""

import shlex
from difflib import get_close_matches

import numpy as np
from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from trainprobe.failure import Failure
from trainprobe.options import MAX_SEED
from trainprobe.redaction import redact, redact_arguments, restore_arguments
from trainprobe.reporting.events import Recipe
from trainprobe.tuning.configs import recipe_with_edits
from trainprobe.tuning.stopping import share_if_behind
from trainprobe.tuning.study import Study
from trainprobe.tuning.trial import Start, Trial, TrialOutcome
from trainprobe_common.schemas import ENDED, Code, Labels, Resources, as_name, new_run_id
from trainprobe_server.store.models import Metric, Run, Series
from trainprobe_server.store.runs import lifecycle, params, runs, trials
from trainprobe_server.store.series import stitching
from trainprobe_server.store.studies import configs
from trainprobe_server.store.tracking import children

_CURVE_POINTS = 50
_MAX_NAMES_LISTED = 20
_BUILT_IN_PREFIXES = ("system/", "watch/")
_WATCHED_LOSS = "watch/loss"
_HOW_TO_LOG = "Log it to W&B, TensorBoard or MLflow, or with `trainprobe_client.track`."


def enqueue(session: Session, study: Run, trial: Trial, start: Start | None) -> Run:
    """Queue a trial's run. With no `start`, it is the first job, which determines the start."""
    labels = Labels(project=study.project, group=group_of(study), parent=study.id)
    run = runs.new_run(new_run_id(), study.owner, labels, _name_for(study, trial, start))
    for column in ("code", "bundle_digest", "seed", *Resources.model_fields):
        setattr(run, column, getattr(study, column))
    is_launched = bool(study.command and start)
    run.kind, run.probe_kind = ("command", "command") if is_launched else ("probe", "tune")
    run.probe, run.params = (
        {"kind": run.probe_kind, "trial": trial.number},
        study.params | trial.settings,
    )
    if study.command and start:
        words = start.command_for(trial, study.command, (study.seed + trial.seed) % (MAX_SEED + 1))
        run.command = restore_arguments(words, study.command)  # the first job reports them masked
        code = Code.model_validate(run.code).model_copy(update={"script": None})
        if code.bundle:
            code.bundle.edits = configs.in_bundle(code.bundle, start.edits_for(trial))
        run.code = code.model_dump(mode="json")
        run.probe |= {
            "command": redact_arguments(run.command),
            "gpus": run.slots,
            "watch": study.probe["watch"] or bool(trial.rung),
            "stop_on_divergence": study.probe["stop_early"],
        }
    lifecycle.enqueue(session, run)
    params.index(session, run)
    return run


def _name_for(study: Run, trial: Trial, start: Start | None) -> str:
    values = (
        f": {start.format_settings(redact(trial.settings))}" if start and trial.settings else ""
    )
    return as_name(f"{study.name[:70]}, {trial.title(start)}{values}")


def group_of(study: Run) -> str:
    return f"study-{study.id}"


def recipe_for(study: Run, start: Start, trial: Trial) -> Recipe:
    """Return the trial's command at full length, or a list of edits if it sets config keys."""
    full_length = trial.model_copy(update={"rung": 0})
    command = shlex.join(start.command_for(full_length, study.probe["command"], study.seed))
    if edits := start.edits_for(trial):
        return _with_launch_hint(study, recipe_with_edits(command, edits))
    return Recipe(settings=[], code="", command=command)


def _with_launch_hint(study: Run, recipe: Recipe) -> Recipe:
    offer = f"Or run `trainprobe launch --recipe {study.id}`, which edits a copy and trains on it."
    return recipe.model_copy(update={"edits": [*recipe.edits, offer]})


def outcome_of(
    session: Session, run: Run, study: Study, trial: Trial, *, is_ending: bool
) -> TrialOutcome | None:
    """Return the trial's outcome, or `None` if it should keep running."""
    child, is_search = session.get(Run, trial.run), trial.is_search
    if child is None or (child.state == "cancelled" and not child.failure):
        # A trial that was cancelled by itself is `stopped`, so that the study does not retry it.
        return TrialOutcome(state="stopped" if is_search and not is_ending else "cancelled")
    if child.state == "failed":
        return TrialOutcome(state="failed", failure=Failure.model_validate(child.failure))
    if not (run.command and study.start):
        if child.state not in ENDED:
            return None
        outcome = trials.reported(session, child) or _failed("Its job ended without a result.")
        if run.command and outcome.start:
            outcome.start = with_goal(run, outcome.start)
        if outcome.recipe and outcome.recipe.edited_run:
            outcome.recipe = _with_launch_hint(run, outcome.recipe)
        return outcome
    logged = select(Metric).where(_is_logged_by(session, child), Metric.name == study.start.metric)
    metric = session.scalar(logged.order_by(Metric.logged_at.desc()).limit(1))
    if child.state in ENDED:
        cost = study.start.lengths[trial.rung].cost
        if (
            trial.rung
            and child.state == "succeeded"
            and _is_metric_too_early(session, child, metric)
        ):
            return TrialOutcome(state="cancelled", spent=cost, is_too_short=True)
        outcome = _outcome_of_command(session, child, metric, study.start)
        recipe = recipe_for(run, study.start, trial)
        return outcome.model_copy(update={"recipe": recipe, "spent": cost * outcome.spent})
    may_stop = run.probe["stop_early"] and is_search
    if may_stop and metric and metric.least is not None and metric.greatest is not None:
        best = metric.least if study.start.sign > 0 else -metric.greatest
        if share := share_if_behind(metric.step or 0, best, study.candidates(trial.rung)):
            return TrialOutcome(state="stopped", spent=share * study.start.lengths[trial.rung].cost)
    return None


def with_goal(study: Run, start: Start) -> Start:
    """Return a command study's start, with the requested metric and the baseline's recipe."""
    goal = {
        "metric": study.probe["minimize"] or study.probe["maximize"],
        "sign": 1 if study.probe["minimize"] else -1,
        "setup": start.setup.model_copy(update={"options": study.probe, "seed": study.seed}),
    }
    start = start.model_copy(update=goal)
    if start.commands:
        start.recipe = Recipe(settings=[], code="", command=shlex.join(study.probe["command"]))
    elif start.own is not None:
        baseline = Trial(number=0, role="own", settings=start.own, budget=0)
        start.recipe = recipe_for(study, start, baseline)
    return start


def _is_metric_too_early(session: Session, child: Run, metric: Metric | None) -> bool:
    """Return whether the metric is missing, or was last logged in the run's first half."""
    if metric is None:
        return True
    attempts = stitching.shown_attempts(child)
    steps = stitching.series_of(session, child, attempts, Series.name == _WATCHED_LOSS).get(
        _WATCHED_LOSS
    )
    times = [block["time"] for block in steps.blocks()] if steps else []
    return bool(times) and metric.logged_at < np.median(np.concatenate(times))


def _outcome_of_command(
    session: Session, child: Run, metric: Metric | None, start: Start
) -> TrialOutcome:
    if metric is None and child.state == "succeeded":
        return _outcome_without_metric(session, child, start.metric)
    if metric is None or metric.last is None or child.state == "cancelled":
        return TrialOutcome(state="diverged", spent=1)
    curve = _best_so_far_curve(session, session.get_one(Run, metric.run_id), start)
    return TrialOutcome(state="complete", scores=[start.sign * metric.last], spent=1, curve=curve)


def _outcome_without_metric(session: Session, child: Run, name: str) -> TrialOutcome:
    logged = session.scalars(select(Metric).where(_is_logged_by(session, child))).all()
    names = sorted({each.name for each in logged if not each.name.startswith(_BUILT_IN_PREFIXES)})
    hint = _HOW_TO_LOG
    if names:
        nearest = "".join(f"Did you mean `{each}`? " for each in get_close_matches(name, names, 1))
        more = (
            f", and {len(names) - _MAX_NAMES_LISTED} more" if len(names) > _MAX_NAMES_LISTED else ""
        )
        listed = ", ".join(f"`{each}`" for each in names[:_MAX_NAMES_LISTED])
        hint = f"{nearest}It logged {listed}{more}."
    outcome = _failed(f"The command did not log `{name}`. {hint}")
    # A script may exit on diverging, before it validates. Other settings may log the metric.
    outcome.lacks_metric = not any(each.last is None or each.diverged_to for each in logged)
    return outcome


def _is_logged_by(session: Session, child: Run) -> ColumnElement[bool]:
    return Metric.run_id.in_([child.id, *children.of_job(session, child)])


def _best_so_far_curve(session: Session, child: Run, start: Start) -> list[tuple[float, float]]:
    """Return the trial's best score so far against the step, at about `_CURVE_POINTS` points."""
    attempts = stitching.shown_attempts(child)
    by_name = stitching.series_of(session, child, attempts, Series.name == start.metric)
    series = by_name[start.metric]
    stride, best = max(1, series.length // _CURVE_POINTS), np.inf
    curve: list[tuple[float, float]] = []
    for block in series.blocks():
        so_far = np.fmin.accumulate(np.append(best, start.sign * block["value"]))
        points = np.column_stack([block["step"], so_far[1:]])[::-stride][::-1]
        curve += map(tuple, points[np.isfinite(points).all(1)].tolist())
        best = so_far[-1]
    return curve[:: -max(1, len(curve) // _CURVE_POINTS)][::-1]


def _failed(cause: str) -> TrialOutcome:
    return TrialOutcome(state="failed", failure=Failure(cause=cause))
