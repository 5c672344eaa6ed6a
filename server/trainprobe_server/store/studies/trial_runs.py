"""The runs that train a study's trials: making them, and reading how they went."""

import shlex

import numpy as np
from sqlalchemy import select
from sqlalchemy.orm import Session

from trainprobe.errors import suggest
from trainprobe.failure import Failure
from trainprobe.options import MAX_SEED
from trainprobe.redaction import redact_arguments
from trainprobe.reporting.events import Recipe
from trainprobe.tuning.command import SEED, with_settings
from trainprobe.tuning.space import Settings
from trainprobe.tuning.stopping import share_if_behind
from trainprobe.tuning.study import Study
from trainprobe.tuning.trial import Outcome, Start, Trial
from trainprobe_common import limits
from trainprobe_common.schemas import ENDED, Labels, Terms, new_run_id
from trainprobe_server.store.models import Metric, Run, Series
from trainprobe_server.store.runs import lifecycle, params, runs, trials
from trainprobe_server.store.series import stitching
from trainprobe_server.store.tracking import children

_CURVE_POINTS = 50


def enqueue(session: Session, study: Run, trial: Trial) -> Run:
    name = f"{study.name[: limits.NAME_CHARACTERS - 60]}: {trial.title}"
    labels = Labels(project=study.project, group=group_of(study), parent=study.id)
    run = runs.labelled(new_run_id(), study.owner, labels, name)
    for column in ("code", "bundle_digest", "seed", *Terms.model_fields):
        setattr(run, column, getattr(study, column))
    run.kind, run.probe_kind = ("command", "command") if study.command else ("probe", "tune")
    run.probe, run.params = (
        {"kind": run.probe_kind, "trial": trial.number},
        study.params | trial.settings,
    )
    if study.command:
        seed = (study.seed + trial.seed) % (MAX_SEED + 1)
        run.command = with_settings(study.command, trial.settings | {SEED: seed})
        run.probe |= {
            "command": redact_arguments(run.command),
            "gpus": run.slots,
            "watch": study.probe["watch"],
            "stop_on_divergence": study.probe["stop_early"],
        }
    lifecycle.enqueue(session, run)
    params.index(session, run)
    return run


def group_of(study: Run) -> str:
    return f"study-{study.id}"


def recipe_for(study: Run, settings: Settings) -> Recipe:
    words = with_settings(study.probe["command"], settings | {SEED: study.seed})
    return Recipe(settings=[], code="", command=shlex.join(words))


def outcome_of(
    session: Session, run: Run, study: Study, trial: Trial, *, is_ending: bool
) -> Outcome | None:
    """`None` while it is to go on."""
    child, is_search = session.get(Run, trial.run), trial.role == "candidate" and not trial.seed
    if child is None or (child.state == "cancelled" and not child.failure):
        # Whoever cancels one trial of a study that goes on does not want it back.
        return Outcome(state="stopped" if is_search and not is_ending else "cancelled")
    if child.state == "failed":
        return Outcome(state="failed", failure=Failure.model_validate(child.failure))
    if not (run.command and study.start):
        if child.state not in ENDED:
            return None
        return trials.reported(session, child) or _failed("Its job ended without a result.")
    blocks = Metric.run_id.in_([child.id, *children.of_job(session, child)])
    logged = select(Metric).where(blocks, Metric.name == study.start.metric)
    metric = session.scalar(logged.order_by(Metric.logged_at.desc()).limit(1))
    if child.state in ENDED:
        outcome = _of_command(session, child, metric, study.start)
        return outcome.model_copy(update={"recipe": recipe_for(run, trial.settings)})
    may_stop = run.probe["stop_early"] and is_search
    if may_stop and metric and metric.least is not None and metric.greatest is not None:
        best = metric.least if study.start.sign > 0 else -metric.greatest
        if share := share_if_behind(metric.step or 0, best, study.candidates()):
            return Outcome(state="stopped", spent=share)
    return None


def _of_command(session: Session, child: Run, metric: Metric | None, start: Start) -> Outcome:
    if metric is None and child.state == "succeeded":
        logged = session.scalars(select(Metric.name).filter_by(run_id=child.id).limit(20)).all()
        hint = suggest(start.metric, logged) if logged else "Log it with `trainprobe_client.track`."
        return _failed(f"The command did not log `{start.metric}`. {hint}")
    if metric is None or metric.last is None or child.state == "cancelled":
        return Outcome(state="diverged", spent=1)
    curve = _curve(session, session.get_one(Run, metric.run_id), start)
    return Outcome(state="complete", scores=[start.sign * metric.last], spent=1, curve=curve)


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


def _failed(cause: str) -> Outcome:
    return Outcome(state="failed", failure=Failure(cause=cause))
