"""The runs that train a study's trials: making them, and reading how they went."""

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
from trainprobe_common.schemas import ENDED, Code, Labels, Terms, as_name, new_run_id
from trainprobe_server.store.models import Metric, Run, Series
from trainprobe_server.store.runs import lifecycle, params, runs, trials
from trainprobe_server.store.series import stitching
from trainprobe_server.store.studies import configs
from trainprobe_server.store.tracking import children

_CURVE_POINTS = 50
_NAMED = 20
_OURS = ("system/", "watch/")
_WATCHED = "watch/loss"
_LOG_IT = "Log it to W&B, TensorBoard or MLflow, or with `trainprobe_client.track`."


def enqueue(session: Session, study: Run, trial: Trial, start: Start | None) -> Run:
    """With no `start`, it is the trial that finds one."""
    labels = Labels(project=study.project, group=group_of(study), parent=study.id)
    run = runs.labelled(new_run_id(), study.owner, labels, _name_for(study, trial, start))
    for column in ("code", "bundle_digest", "seed", *Terms.model_fields):
        setattr(run, column, getattr(study, column))
    is_launched = bool(study.command and start)
    run.kind, run.probe_kind = ("command", "command") if is_launched else ("probe", "tune")
    run.probe, run.params = (
        {"kind": run.probe_kind, "trial": trial.number},
        study.params | trial.settings,
    )
    if study.command and start:
        words = start.command_for(trial, study.command, (study.seed + trial.seed) % (MAX_SEED + 1))
        run.command = restore_arguments(words, study.command)  # a start job's come masked
        code = Code.model_validate(run.code).model_copy(update={"script": None})
        if code.bundle:
            code.bundle.edits = configs.in_bundle(code.bundle, start.edits_for(trial))
        run.code = code.model_dump(mode="json")
        run.probe |= {
            "command": redact_arguments(run.command),
            "gpus": run.slots,
            "watch": study.probe["watch"] or bool(trial.halvings),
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
    """The trial's command for a whole run. With a key of a config to set, it is a list of edits."""
    whole = trial.model_copy(update={"halvings": 0})
    command = shlex.join(start.command_for(whole, study.probe["command"], study.seed))
    if edits := start.edits_for(trial):
        return _offering_launch(study, recipe_with_edits(command, edits))
    return Recipe(settings=[], code="", command=command)


def _offering_launch(study: Run, recipe: Recipe) -> Recipe:
    offer = f"Or run `trainprobe launch --recipe {study.id}`, which edits a copy and trains on it."
    return recipe.model_copy(update={"edits": [*recipe.edits, offer]})


def outcome_of(
    session: Session, run: Run, study: Study, trial: Trial, *, is_ending: bool
) -> TrialOutcome | None:
    """`None` while it is to go on."""
    child, is_search = session.get(Run, trial.run), trial.is_search
    if child is None or (child.state == "cancelled" and not child.failure):
        # Whoever cancels one trial of a study that goes on does not want it back.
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
            outcome.recipe = _offering_launch(run, outcome.recipe)
        return outcome
    logged = select(Metric).where(_of_job(session, child), Metric.name == study.start.metric)
    metric = session.scalar(logged.order_by(Metric.logged_at.desc()).limit(1))
    if child.state in ENDED:
        cost = study.start.lengths[trial.halvings].cost
        if trial.halvings and child.state == "succeeded" and _is_early(session, child, metric):
            return TrialOutcome(state="cancelled", spent=cost, is_too_short=True)
        outcome = _of_command(session, child, metric, study.start)
        recipe = recipe_for(run, study.start, trial)
        return outcome.model_copy(update={"recipe": recipe, "spent": cost * outcome.spent})
    may_stop = run.probe["stop_early"] and is_search
    if may_stop and metric and metric.least is not None and metric.greatest is not None:
        best = metric.least if study.start.sign > 0 else -metric.greatest
        if share := share_if_behind(metric.step or 0, best, study.candidates(trial.halvings)):
            return TrialOutcome(
                state="stopped", spent=share * study.start.lengths[trial.halvings].cost
            )
    return None


def with_goal(study: Run, start: Start) -> Start:
    """The start of a study of a command, with what its request says."""
    goal = {
        "metric": study.probe["minimize"] or study.probe["maximize"],
        "sign": 1 if study.probe["minimize"] else -1,
        "setup": start.setup.model_copy(update={"options": study.probe, "seed": study.seed}),
    }
    start = start.model_copy(update=goal)
    if start.commands:
        start.recipe = Recipe(settings=[], code="", command=shlex.join(study.probe["command"]))
    elif start.own is not None:
        own = Trial(number=0, role="own", settings=start.own, budget=0)
        start.recipe = recipe_for(study, start, own)
    return start


def _is_early(session: Session, child: Run, metric: Metric | None) -> bool:
    """Whether the metric is missing, or is from the first half of the training."""
    if metric is None:
        return True
    attempts = stitching.shown_attempts(child)
    steps = stitching.series_of(session, child, attempts, Series.name == _WATCHED).get(_WATCHED)
    times = [block["time"] for block in steps.blocks()] if steps else []
    return bool(times) and metric.logged_at < np.median(np.concatenate(times))


def _of_command(session: Session, child: Run, metric: Metric | None, start: Start) -> TrialOutcome:
    if metric is None and child.state == "succeeded":
        return _without_metric(session, child, start.metric)
    if metric is None or metric.last is None or child.state == "cancelled":
        return TrialOutcome(state="diverged", spent=1)
    curve = _curve(session, session.get_one(Run, metric.run_id), start)
    return TrialOutcome(state="complete", scores=[start.sign * metric.last], spent=1, curve=curve)


def _without_metric(session: Session, child: Run, name: str) -> TrialOutcome:
    logged = session.scalars(select(Metric).where(_of_job(session, child))).all()
    names = sorted({each.name for each in logged if not each.name.startswith(_OURS)})
    hint = _LOG_IT
    if names:
        nearest = "".join(f"Did you mean `{each}`? " for each in get_close_matches(name, names, 1))
        more = f", and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
        hint = f"{nearest}It logged {', '.join(f'`{each}`' for each in names[:_NAMED])}{more}."
    outcome = _failed(f"The command did not log `{name}`. {hint}")
    # A script may quit when it diverges, before it validates. Other settings would get further.
    outcome.lacks_metric = not any(each.last is None or each.diverged_to for each in logged)
    return outcome


def _of_job(session: Session, child: Run) -> ColumnElement[bool]:
    return Metric.run_id.in_([child.id, *children.of_job(session, child)])


def _curve(session: Session, child: Run, start: Start) -> list[tuple[float, float]]:
    attempts = stitching.shown_attempts(child)
    series = stitching.series_of(session, child, attempts, Series.name == start.metric)[
        start.metric
    ]
    stride, best, curve = (
        max(1, series.length // _CURVE_POINTS),
        np.inf,
        list[tuple[float, float]](),
    )
    for block in series.blocks():
        so_far = np.fmin.accumulate(np.append(best, start.sign * block["value"]))
        points = np.column_stack([block["step"], so_far[1:]])[::-stride][::-1]
        curve += map(tuple, points[np.isfinite(points).all(1)].tolist())
        best = so_far[-1]
    return curve[:: -max(1, len(curve) // _CURVE_POINTS)][::-1]


def _failed(cause: str) -> TrialOutcome:
    return TrialOutcome(state="failed", failure=Failure(cause=cause))
