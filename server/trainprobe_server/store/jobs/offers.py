"""The trials that a search offers to its helpers. They stay in `trials` until its next offer.

A helper takes at most one trial of an offer, so the search waits about as long as one trial.
"""

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from trainprobe.failure import Failure
from trainprobe_common.offers import SEARCHES, Collected, NumberedText, Offer, Take
from trainprobe_server.errors import Conflict, Forbidden
from trainprobe_server.store.models import Attempt, Run, StudyTrial
from trainprobe_server.store.queue import helpers
from trainprobe_server.store.runs import lifecycle

#: The `run_id` of a trial that was not taken in time.
_WITHDRAWN = ""
_DIFFERENT_START = (
    "It did not begin from the same weights, batches, code and packages as the search."
)
_TOO_SLOW = "It trained far more slowly than the search."


def replace(session: Session, run: Run, attempt: Attempt, offer: Offer) -> int:
    """Replace the offer, keeping as many trials as there are slots for. Return that count."""
    _require(attempt, is_allowed=_is_search(run))
    session.execute(delete(StudyTrial).filter_by(study_id=run.id))
    kept = {trial.number: trial for trial in offer.trials[: helpers.capacity(session, run)]}
    for number, trial in kept.items():
        record = {"fingerprint": offer.fingerprint, "text": trial.text}
        session.add(StudyTrial(study_id=run.id, number=number, record=record))
    return len(kept)


def collect(session: Session, run: Run, attempt: Attempt) -> Collected:
    """Withdraw the trials that no helper has taken, and return the results of the others."""
    _require(attempt, is_allowed=_is_search(run))
    session.execute(
        update(StudyTrial).filter_by(study_id=run.id, run_id=None).values(run_id=_WITHDRAWN)
    )
    all_helpers = helpers.of_search(session, run.id)
    running = {helper.id for helper in all_helpers if helper.state == "running"}
    offered_trials = select(StudyTrial).filter_by(study_id=run.id)
    taken = session.scalars(offered_trials.where(StudyTrial.run_id != _WITHDRAWN)).all()
    return Collected(
        answers={each.number: each.reported["text"] if each.reported else None for each in taken},
        is_training=any(each.run_id in running and not each.reported for each in taken),
        failure=next((helper.failure["cause"] for helper in all_helpers if helper.failure), ""),
    )


def take(session: Session, helper: Run, attempt: Attempt, request: Take) -> NumberedText | None:
    """Store the helper's result, if it sent one, and return its next trial, if there is one."""
    _require(attempt, is_allowed=helper.is_helper)
    offered = select(StudyTrial).filter_by(study_id=helper.parent)
    trial = session.scalar(offered.filter_by(run_id=helper.id).with_for_update())
    if request.answer and trial is None:
        _dismiss(session, helper, _TOO_SLOW)
    elif request.answer and trial and trial.number == request.answer.number:
        trial.reported = {"text": request.answer.text}
    helpers.cancel_if_unwanted(session, helper, attempt)
    if helper.cancel_requested:
        return None
    if trial is None:
        free = offered.filter_by(run_id=None).order_by(StudyTrial.number).limit(1)
        trial = session.scalar(free.with_for_update(skip_locked=True))
    if trial is None or trial.reported:
        return None
    if trial.record["fingerprint"] != request.fingerprint:
        _dismiss(session, helper, _DIFFERENT_START)
        return None
    trial.run_id = helper.id
    return NumberedText(number=trial.number, text=trial.record["text"])


def _dismiss(session: Session, helper: Run, cause: str) -> None:
    helper.failure = lifecycle.truncate_failure(Failure(cause=cause))
    lifecycle.cancel(session, helper)


def _is_search(run: Run) -> bool:
    return run.probe_kind in SEARCHES and not run.external


def _require(attempt: Attempt, *, is_allowed: bool) -> None:
    if not is_allowed:
        raise Forbidden("Only a search's job offers trials, and only its helpers take them.")
    if attempt.outcome is not None:
        raise Conflict(f"Attempt {attempt.number} is over ({attempt.outcome}). Stop its job.")
