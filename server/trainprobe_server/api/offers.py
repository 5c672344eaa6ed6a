"""The routes by which a search shares its trials with free slots. Each takes an attempt's token."""

from fastapi import APIRouter

from trainprobe_common.offers import Accepted, Collected, NumberedText, Offer, Take
from trainprobe_server.access import AttemptSecret
from trainprobe_server.api.work import Number
from trainprobe_server.services import Shared
from trainprobe_server.store.jobs import offers
from trainprobe_server.store.runs import leases

router = APIRouter(prefix="/runs/{run_id}/attempts/{number}", tags=["reporting"])


@router.post("/offer")
def offer_trials(
    run_id: str, number: Number, request: Offer, secret: AttemptSecret, services: Shared
) -> Accepted:
    """A search offers trials, in place of its last ones. With none, its helpers end."""
    with services.database.write() as session:
        count = offers.replace(
            session, *leases.authenticate(session, secret, run_id, number), request
        )
    if count:
        services.notifier.notify()
    return Accepted(count=count)


@router.post("/collect")
def collect_trials(
    run_id: str, number: Number, secret: AttemptSecret, services: Shared
) -> Collected:
    """A search withdraws the trials that no helper has taken, and reads the others' results."""
    with services.database.write() as session:
        return offers.collect(session, *leases.authenticate(session, secret, run_id, number))


@router.post("/take")
def take_trial(
    run_id: str, number: Number, request: Take, secret: AttemptSecret, services: Shared
) -> NumberedText | None:
    """A helper answers its last trial, and takes another if there is one for it."""
    with services.database.write() as session:
        return offers.take(session, *leases.authenticate(session, secret, run_id, number), request)
