"""A study's stored trials."""

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from trainprobe.tuning.study import Study
from trainprobe.tuning.trial import Trial, TrialOutcome
from trainprobe_common.protocol import TrialAssignment
from trainprobe_server.store.models import Run, StudyTrial


def load(session: Session, run: Run) -> Study:
    records = select(StudyTrial.record).filter_by(study_id=run.id).order_by(StudyTrial.number)
    trials = list(map(Trial.model_validate, session.scalars(records)))
    return Study(run.probe["budget"], run.seed, trials)


def save(session: Session, run: Run, trial: Trial) -> None:
    key = {"study_id": run.id, "number": trial.number}
    record = trial.model_dump(mode="json", exclude_defaults=True)
    session.merge(StudyTrial(**key, run_id=trial.run or None, record=record, reported=None))


def note_reported(session: Session, child: Run, outcome: TrialOutcome) -> None:
    statement = update(StudyTrial).filter_by(run_id=child.id)
    session.connection().execute(statement.values(reported=outcome.model_dump(mode="json")))


def reported(session: Session, child: Run) -> TrialOutcome | None:
    found = session.scalar(select(StudyTrial.reported).filter_by(run_id=child.id))
    return TrialOutcome.model_validate(found) if found else None


def assignment_for(session: Session, study: Run, child: Run) -> TrialAssignment:
    loaded = load(session, study)
    return TrialAssignment(
        trial=loaded.trials[child.probe["trial"]], start=loaded.start, by_metric=bool(study.command)
    )


def runs_of(session: Session, run: Run) -> list[Run]:
    query = select(Run).join(StudyTrial, StudyTrial.run_id == Run.id)
    return list(session.scalars(query.where(StudyTrial.study_id == run.id)))
