"""The routes with which a search shares its trials with helpers. Each takes an attempt's token."""

from fastapi import APIRouter

from trainprobe_common.offers import Accepted, Collected, NumberedText, Offer, Take
from trainprobe_server.access import AttemptSecret
from trainprobe_server.api.work import Number
from trainprobe_server.services import ServicesDep
from trainprobe_server.store.jobs import offers
from trainprobe_server.store.runs import leases

router = APIRouter(prefix="/runs/{run_id}/attempts/{number}", tags=["reporting"])


@router.post("/offer")
def offer_trials(
    run_id: str, number: Number, request: Offer, secret: AttemptSecret, services: ServicesDep
) -> Accepted:
    """Replace the trials that a search offers to helpers. An empty offer ends its helpers."""
    with services.database.write() as session:
        count = offers.replace(
            session, *leases.authenticate(session, secret, run_id, number), request
        )
    if count:
        services.notifier.notify()
    return Accepted(count=count)


@router.post("/collect")
def collect_trials(
    run_id: str, number: Number, secret: AttemptSecret, services: ServicesDep
) -> Collected:
    """Withdraw the offered trials that no helper has taken, and get the results of the others."""
    with services.database.write() as session:
        return offers.collect(session, *leases.authenticate(session, secret, run_id, number))


@router.post("/take")
def take_trial(
    run_id: str, number: Number, request: Take, secret: AttemptSecret, services: ServicesDep
) -> NumberedText | None:
    """Report a helper's last result, and get its next trial if there is one."""
    with services.database.write() as session:
        return offers.take(session, *leases.authenticate(session, secret, run_id, number), request)
