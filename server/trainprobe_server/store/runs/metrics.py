"""The summary of each metric of a training run, which the runs table shows, filters and sorts by.

It covers the same points as the curve, and so none that a resume abandoned or replaced.
"""

import math
import time
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from sqlalchemy import delete, insert, select, update
from sqlalchemy.orm import Session

from trainprobe_common import mlflow
from trainprobe_common.schemas import TRAINING
from trainprobe_server.store.models import Attempt, Metric, Run, Series
from trainprobe_server.store.runs import findings
from trainprobe_server.store.series import abandoning, blocks, pending, series, stitching
from trainprobe_server.store.series.blocks import Block
from trainprobe_server.store.series.ingest import is_metric
from trainprobe_server.store.series.metric_names import is_loss

#: How far a running run's summary may lag. Updating it would cost more than storing a point.
_LAG_SECONDS = 10
IS_BEHIND = Run.kind.in_(TRAINING) & (Run.pending_cells > 0) & (Run.summarised_cursor != Run.cursor)


def refresh_silent(session: Session) -> None:
    """Refresh the stale summaries of runs that have no heartbeat to trigger a refresh."""
    silent = select(Run).where(Run.state == "running", Run.heard_at < time.time() - _LAG_SECONDS)
    for run in session.scalars(
        silent.where(IS_BEHIND).with_for_update(skip_locked=True, of=Run)
    ).all():
        refresh(session, run)


def refresh_if_due(session: Session, run: Run) -> None:
    if abs(time.time() - run.summarised_at) > _LAG_SECONDS:
        refresh(session, run)


def refresh(session: Session, run: Run) -> None:
    """Add the points that have arrived since the last refresh to the run's summaries."""
    if not run.is_training or not run.pending_cells or run.summarised_cursor == run.cursor:
        return
    tails = pending.by_series(pending.load(session, run.id, run.summarised_cursor))
    stored = session.connection().execute(select(Metric).where(Metric.run_id == run.id))
    before = {row["name"]: dict(row) for row in stored.mappings()}
    after: dict[str, dict[str, Any]] = {}
    logged = (
        select(Series.id, Series.name, Series.attempt, Attempt.clock_offset, Attempt.claim_id)
        .join(Attempt, (Attempt.run_id == Series.run_id) & (Attempt.number == Series.attempt))
        .where(Series.run_id == run.id, Series.stage == "")
    )
    for series_id, name, attempt, offset, claim in session.execute(
        logged.order_by(Series.id)
    ).all():
        if is_metric(tail := tails.get(series_id, {})):
            summary = after.get(name) or before.get(name) or _empty_summary(run.id, name)
            after[name] = _with_last(_with_points(summary, tail), tail, attempt, offset, claim)
    if new := [summary for name, summary in after.items() if name not in before]:
        session.connection().execute(insert(Metric), new)
    if changed := [summary for name, summary in after.items() if name in before]:
        session.execute(update(Metric), changed)
    run.values = run.values | {name: after[name]["last"] for name in run.values if name in after}
    drop_abandoned(session, run, tails)
    if any(summary["diverged_to"] for summary in after.values()):
        findings.refresh(session, run)
    run.summarised_cursor, run.summarised_at = run.cursor, time.time()


def drop_abandoned(session: Session, run: Run, grown: Collection[int] = ()) -> None:
    """Recompute the summaries that a resume made stale. `grown` has the series with new points."""
    if not (run.is_training and abandoning.may_have_resumed(session, run)):
        return
    segments = {each.number: each for each in Attempt.of_run(session, run.id)}
    parts = series.parts_of(session, run.id)
    stale = abandoning.mark(parts, segments)
    curves = stitching.by_name(
        [p.without_abandoned() for p in parts if not p.series.stage], segments
    )
    for part in parts:
        if part.series.id in grown and (curve := curves.get(part.series.name)):
            is_late = any(stop is None for stop, _ in part.series.abandoned)
            stale |= {part.series.name} if is_late or curve.may_replace() else set()
    names = [name for name in stale if name in curves]
    if not names:
        return
    fresh = {
        name: each
        for name in names
        if (each := _summarise_curve(run, name, curves[name], segments))
    }
    session.connection().execute(
        delete(Metric).filter_by(run_id=run.id).where(Metric.name.in_(names))
    )
    if fresh:
        session.connection().execute(insert(Metric), list(fresh.values()))
    kept = {name: last for name, last in run.values.items() if name in fresh or name not in names}
    run.values = kept | {name: fresh[name]["last"] for name in kept if name in fresh}
    findings.refresh(session, run)


def _summarise_curve(
    run: Run, name: str, curve: stitching.Stitched, segments: Mapping[int, Attempt]
) -> dict[str, Any] | None:
    """Summarise a whole curve. Return `None` if all its points were abandoned."""
    summary = _empty_summary(run.id, name)
    for block in filter(is_metric, filter(blocks.length, curve.blocks())):
        summary = _with_points(summary, block)
    for part in curve.parts:
        segment = segments[part.series.attempt]
        for end in list(filter(is_metric, filter(blocks.length, part.outlines())))[-1:]:
            summary = _with_last(
                summary, end, segment.number, segment.clock_offset, segment.claim_id
            )
    return summary if summary["attempt"] else None


def _empty_summary(run_id: str, name: str) -> dict[str, Any]:
    return dict.fromkeys(Metric.__table__.columns.keys()) | {"run_id": run_id, "name": name}


def _with_points(summary: Mapping[str, Any], tail: Block) -> dict[str, Any]:
    new, values = dict(summary), tail["value"]
    if len(finite := values[np.isfinite(values)]):
        seen = [float(finite.min()), float(finite.max())]
        if new["first"] is None:
            new["first"] = float(finite[0])
        else:
            seen += [new["least"], new["greatest"]]
        new["least"], new["greatest"] = min(seen), max(seen)
    if is_loss(new["name"]):
        diverged = findings.has_diverged(values, new["first"])
        if diverged.any() and new["diverged_to"] is None:
            new["diverged_step"] = _finite_or_none(tail["step"][diverged][0])
            new["diverged_to"] = f"{values[diverged][0]:.3g}".replace("nan", "NaN")
    return new


def _with_last(
    summary: dict[str, Any], tail: Block, attempt: int, clock_offset: float, claim: str
) -> dict[str, Any]:
    """Return the summary with its last point updated, normally to the last one to arrive.

    For MLflow it is the point with the highest step, since a late call with no step logs at step 0.
    """
    row = -1
    if claim == mlflow.IMPORTED_PART or claim.startswith(mlflow.CLIENT_CLAIM_PREFIX):
        row -= int(np.argmax(tail["step"][::-1]))
        if summary["attempt"] == attempt and tail["step"][row] < (summary["step"] or 0):
            return summary
    at = _finite_or_none(tail["time"][row]) if "time" in tail else None
    at = time.time() if at is None else at + clock_offset
    if summary["attempt"] not in (None, attempt) and at < summary["logged_at"]:
        return summary
    last = {"last": _finite_or_none(tail["value"][row]), "step": _finite_or_none(tail["step"][row])}
    return summary | last | {"attempt": attempt, "logged_at": at}


def _finite_or_none(value: object) -> float | None:
    return float(value) if isinstance(value, float) and math.isfinite(value) else None
