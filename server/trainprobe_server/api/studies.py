"""Studies of commands. A study of a workload is submitted as the probe `tune` instead."""

from fastapi import APIRouter

from trainprobe_common.schemas import Run
from trainprobe_common.studies import CommandStudy, Continuation
from trainprobe_server.access import Member
from trainprobe_server.api.queueing import Queueing
from trainprobe_server.services import ServicesDep
from trainprobe_server.store.jobs import launching
from trainprobe_server.store.runs import runs
from trainprobe_server.store.studies import studies

router = APIRouter(tags=["runs"])


@router.post("/studies", status_code=201)
def tune_command(request: CommandStudy, queueing: Queueing) -> Run:
    """Tune any command by a metric that it logs. Each trial is a launched run."""
    return queueing.one(launching.tune, request)


@router.post("/runs/{run_id}/continue")
def continue_study(
    run_id: str, request: Continuation, caller: Member, services: ServicesDep
) -> Run:
    """Continue a study that has ended, keeping its trials."""
    with services.database.write() as session:
        stored = runs.lock_for_user(session, run_id, caller.user)
        studies.continue_study(session, stored, request.budget)
        run = runs.describe(stored)
    services.changed(run_id)
    return run
