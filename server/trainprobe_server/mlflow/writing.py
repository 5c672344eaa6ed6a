"""Storing what MLflow's client logs, as a tracked run with a segment for each `start_run`."""

import hashlib
import re
import time
from typing import NamedTuple, NoReturn

from pydantic_core import to_json
from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session

from trainprobe.redaction import redact
from trainprobe_common import mlflow
from trainprobe_common.protocol import AttemptOutcome
from trainprobe_common.schemas import Metrics, as_name, new_run_id
from trainprobe_server.errors import Refusal
from trainprobe_server.mlflow import experiments, reading
from trainprobe_server.mlflow.messages import CreateRun, LogBatch, Pair, Point, UpdateRun
from trainprobe_server.store.accounts import accounts
from trainprobe_server.store.models import Attempt, Run, User
from trainprobe_server.store.runs import (
    compaction,
    journal,
    leases,
    lifecycle,
    metrics,
    params,
    runs,
    titles,
)
from trainprobe_server.store.tracking import mlflow_tags, retries

# Built once, since every write runs it.
_LATEST_SEGMENT = (
    select(Attempt)
    .where(
        Attempt.run_id == bindparam("run"), Attempt.claim_id.startswith(mlflow.CLIENT_CLAIM_PREFIX)
    )
    .order_by(Attempt.number.desc())
    .limit(1)
)


class Sender(NamedTuple):
    address: str
    user_agent: str
    arrived_at: float

    @property
    def may_retry(self) -> bool:
        """Whether the client may retry the creation of a run. From 3.19, MLflow's does not."""
        found = re.search(r"mlflow-python-client/(\d{1,4})\.(\d{1,4})", self.user_agent)
        return not found or (int(found[1]), int(found[2])) < (3, 19)


def create(session: Session, user: User, request: CreateRun, sender: Sender) -> Run:
    """Create a run, or return the run that an earlier try of this request created.

    The processes of a sweep may send identical requests, and each must get its own run. So a
    request counts as a retry only if it arrived after the run was created, and nothing has been
    logged to that run.
    """
    accounts.lock_user(session, user)
    claim = mlflow.CLIENT_CLAIM_PREFIX + _digest([user.id, sender.address, request])
    unused = select(Run).join(Attempt).where(Attempt.claim_id == claim, Attempt.sequence == 0)
    earlier = unused.where(Run.state == "running", Run.heard_at < sender.arrived_at).limit(1)
    if sender.may_retry and request.start_time and (run := session.scalar(earlier)):
        return run
    [project] = experiments.with_ids(session, [request.experiment_id])
    began = time.time() if request.start_time is None else request.start_time / 1000
    run = runs.new_tracked_run(new_run_id(), user, created_at=began)
    run.project = None if project == mlflow.DEFAULT_EXPERIMENT else project
    mlflow_tags.put(run, _as_dict(request.tags))
    run.name = as_name(request.run_name) or run.name
    if run.name == run.id:
        script = str(run.environment.get("mlflow.source.name", ""))
        run.name = titles.next_title(session, user, [script])
    lifecycle.add_external(session, run)
    _open_segment(session, run, claim, began)
    return run


def lock_for_user(session: Session, run_id: str, user: User) -> Run:
    """Lock and return the run, or raise if MLflow's client may not write to it as this user."""
    run = runs.lock_for_user(session, run_id, user)
    if not (run.external and run.is_training):
        raise Refusal(f"Run {run.id} is a probe or a worker's job. Start a new run to log to.")
    return run


def update(session: Session, run: Run, request: UpdateRun) -> None:
    run.name = as_name(request.run_name) or run.name
    state = mlflow.FINAL_STATES.get(request.status or "")
    segment = session.scalar(_LATEST_SEGMENT, {"run": run.id})
    if state:
        segment = segment or _refuse_unstarted(run)
        ended = time.time() if request.end_time is None else request.end_time / 1000
        segment.active_at = max(ended, segment.started_at)
        failure = mlflow.FAILURE if state == "failed" else None
        lifecycle.finish(session, run, segment, AttemptOutcome(state=state, failure=failure))
    elif request.status and not (segment and segment.outcome is None and not segment.sequence):
        earlier = Attempt.of_run(session, run.id)
        for each in earlier:  # without a token it has no heartbeat, so nothing else would end it
            if not each.token_hash and each.outcome in (None, "lost"):
                each.outcome, each.ended_at = "released", each.last_active
        _open_segment(
            session,
            run,
            mlflow.CLIENT_CLAIM_PREFIX,
            max(time.time(), *(each.last_active for each in earlier)),
        )


def log(session: Session, run: Run, batch: LogBatch) -> journal.Appended:
    """Store a batch. As in MLflow, a run that has ended still accepts points, and stays ended."""
    segment = session.scalar(_LATEST_SEGMENT, {"run": run.id})
    if segment:
        segment.sequence += 1
        if segment.outcome == "lost":
            lifecycle.revive(session, run, segment)
        if segment.outcome is None:
            leases.note_activity(run, segment, time.time())
    if batch.params:
        run.params = run.params | redact(mlflow.restore_types(_as_dict(batch.params)))
        params.check_size(run.params, "params")
        params.index(session, run)
    if batch.tags:
        mlflow_tags.put(run, _as_dict(batch.tags))
    # Drop a cancelled run's points silently: an error would be raised in the user's script.
    points = _without_repeats(session, run, batch.metrics)
    if not points or run.cancel_requested:
        return journal.Appended()
    segment = segment or _refuse_unstarted(run)
    event = _as_event(points)
    if retries.is_retry(session, _digest([run.id, event])):
        return journal.Appended()
    with session.no_autoflush:
        appended = journal.append(session, run, segment.number, [event])
    (metrics.refresh_if_due if segment.outcome is None else metrics.refresh)(session, run)
    compaction.compact_if_due(session, run)
    return appended


def _without_repeats(session: Session, run: Run, points: list[Point]) -> list[Point]:
    """Drop the points that the run already has. `log_model` resends them with the model's id."""
    # Reading a history is slow, so skip it for points logged after their model was created.
    keys = {p["key"] for p in points if p["timestamp"] <= _model_created_at(p.get("model_id", ""))}
    stored = {
        (key, each["step"], each["timestamp"])
        for key in keys
        for each in reading.history(session, run, key, 0)
    }
    return (
        [p for p in points if (p["key"], p["step"], p["timestamp"]) not in stored]
        if stored
        else points
    )


def _model_created_at(model_id: str) -> int:
    """Return when a model was created, in milliseconds, or 0 if there is no model.

    A minute is added, in case the client's clock is ahead.
    """
    found = re.search(r"-(\d{13})\d{3}$", model_id)
    return int(found[1]) + 60_000 if found else 0


def _open_segment(session: Session, run: Run, claim: str, began: float) -> None:
    # The segment needs no token, since each request carries the user's.
    segment = Attempt(claim_id=claim, token_hash="", sequence=0, started_at=began)
    leases.note_activity(run, segment, time.time())
    lifecycle.open_segment(session, run, segment, abandoned=False)
    run.heard_at = time.time()


def _refuse_unstarted(run: Run) -> NoReturn:
    raise Refusal(
        f"Run {run.id} was not logged through MLflow's client. "
        f"Resume it first, with mlflow.start_run(run_id={run.id!r})."
    )


def _as_event(points: list[Point]) -> Metrics:
    by_name: dict[str, list[Point]] = {}
    for point in points:
        by_name.setdefault(point["key"], []).append(point)
    ordered = [point for of_name in by_name.values() for point in of_name]
    return Metrics.model_construct(
        names=list(by_name),
        counts=list(map(len, by_name.values())),
        steps=[float(point["step"]) for point in ordered],
        times=[point["timestamp"] / 1000 for point in ordered],
        values=[point["value"] for point in ordered],
    )


def _as_dict(pairs: list[Pair]) -> dict[str, str]:
    return {pair.key: pair.value for pair in pairs}


def _digest(content: object) -> str:
    return hashlib.sha256(to_json(content)).hexdigest()[:32]
