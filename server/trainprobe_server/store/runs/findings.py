"""The findings that the server adds to a training run. Each is removed if it stops being true."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sqlalchemy import select
from sqlalchemy.orm import Session

from trainprobe.reporting.events import Finding, Severity, Summary
from trainprobe_server.store.accounts import alerts
from trainprobe_server.store.models import Attempt, Metric, Run
from trainprobe_server.store.runs import journal
from trainprobe_server.store.series import timeline

# A loss has diverged if it grows by this factor. That is far beyond a spike in a healthy run, or a
# critic's loss that grows with the returns.
_MAX_GROWTH = 1e4
_MAX_MAGNITUDE = 1e15
_SEVERITIES: list[Severity] = ["error", "warning", "note"]


def has_diverged(losses: ArrayLike, first: float | None) -> NDArray[np.bool_]:
    """Return which values of a loss that started at `first` count as diverged.

    Some losses are meant to fall far below zero, so only an extreme negative value counts.

    >>> has_diverged([90, -1e6, 1e6, -1e25, np.nan], first=2).tolist()
    [False, False, True, True, True]
    """
    highest = min(_MAX_MAGNITUDE, _MAX_GROWTH * max(1, abs(first or 0)))
    return ~(np.greater(losses, -_MAX_MAGNITUDE) & np.less_equal(losses, highest))


def refresh(session: Session, run: Run) -> None:
    found = [
        each for each in (_find_divergence(session, run), _find_missing_start(session, run)) if each
    ]
    if error := next((each for each in found if each.severity == "error"), None):
        _act_on_divergence(session, run, error)
    if (stored := [finding.model_dump() for finding in found]) != run.findings:
        run.findings = stored
        headline = next((finding.message for finding in found if finding.severity != "note"), "")
        journal.append(session, run, run.attempt, [Summary(text=headline)])


def _act_on_divergence(session: Session, run: Run, finding: Finding) -> None:
    """Alert the first time. Stop the run only if it is still diverged at a later refresh."""
    before = next((each for each in run.findings if each["code"] == finding.code), None)
    if before is None or before["severity"] != "error":
        alerts.announce(session, run, "diverged", "has diverged", finding.message)
    elif run.probe.get("stop_on_divergence") and not run.cancel_requested:
        run.cancel_requested = True
        run.failure = {"cause": f"It was stopped, as asked. {finding.message}", "traceback": ""}


def _find_divergence(session: Session, run: Run) -> Finding | None:
    query = select(Metric).where(Metric.run_id == run.id, Metric.diverged_to.is_not(None))
    diverged = session.scalars(query.execution_options(populate_existing=True)).all()
    if not diverged:
        return None
    worst = min(diverged, key=lambda m: (_SEVERITIES.index(_severity(m)), m.diverged_step or 0))
    ending = {
        "error": "and has not recovered. Go back to an earlier checkpoint, and lower the learning "
        "rate or clip the gradients. The diagnose probe looks for the cause.",
        "warning": "and is still worse than it began. The model may have stopped learning.",
        "note": "and has since recovered.",
    }[_severity(worst)]
    return Finding(
        code="loss_diverged",
        severity=_severity(worst),
        message=f"`{worst.name}` went to {worst.diverged_to} at step "
        f"{worst.diverged_step or 0:,.0f}, {ending}",
    )


def _severity(metric: Metric) -> Severity:
    if metric.last is None or has_diverged(metric.last, metric.first):
        return "error"
    return "warning" if metric.last > (metric.first or 0) else "note"


def _find_missing_start(session: Session, run: Run) -> Finding | None:
    segments = [each for each in Attempt.of_run(session, run.id) if each.leader is None]
    if not min(segments, key=timeline.position).resumed:
        return None
    return Finding(
        code="resumed_unknown_run",
        severity="warning",
        message="This run was resumed, but the server has nothing from before. Check the id in "
        "`resume=`, or run `trainprobe sync` on the machine where it began.",
    )
