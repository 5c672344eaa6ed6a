"""Studies of commands. One of a workload is submitted as the probe `tune`."""

from typing import Annotated

from fastapi import APIRouter, Header

from trainprobe_common.schemas import Name, Run
from trainprobe_common.studies import CommandStudy, Continuation
from trainprobe_server.access import Member
from trainprobe_server.services import Shared
from trainprobe_server.store import launching, runs, studies

router = APIRouter(tags=["runs"])


@router.post("/studies", status_code=201)
def tune_command(
    request: CommandStudy,
    caller: Member,
    services: Shared,
    idempotency_key: Annotated[Name | None, Header()] = None,
) -> Run:
    """Tune any command by a metric that it logs. Each trial is a launched run."""
    limit = services.settings.max_queued_per_user
    with services.database.write() as session:
        run = runs.describe(launching.tune(session, caller.user, request, idempotency_key, limit))
    services.changed(run.id)
    return run


@router.post("/runs/{run_id}/continue")
def continue_study(run_id: str, request: Continuation, caller: Member, services: Shared) -> Run:
    """Go on with a study that has ended, with all that it has found."""
    with services.database.write() as session:
        stored = runs.own(session, run_id, caller.user)
        studies.carry_on(session, stored, request.budget)
        run = runs.describe(stored)
    services.changed(run_id)
    return run
