"""Health, readiness and Prometheus metrics."""

from collections import Counter
from collections.abc import Iterator

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, REGISTRY, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from sqlalchemy import func, select
from sqlalchemy.exc import SQLAlchemyError

from trainprobe_common import broker
from trainprobe_server.access import Viewer
from trainprobe_server.services import ServicesDep
from trainprobe_server.store.db.database import Database, Now
from trainprobe_server.store.models import Run
from trainprobe_server.store.queue import slots

router = APIRouter(tags=["operations"])


@router.get("/healthz")
async def health() -> dict[str, str]:
    """Respond as long as the process is alive."""
    return {"status": "ok"}


@router.get(
    "/readyz", responses={503: {"description": "The database is down, or its disk is full"}}
)
def readiness(services: ServicesDep) -> JSONResponse:
    """Report which parts are down. Without the broker, runs only start later, so that is a 200."""
    down = [] if broker.is_reachable(services.settings.broker) else ["broker"]
    try:
        with services.database.read() as session:
            session.scalar(select(Now()))
    except SQLAlchemyError:
        return JSONResponse({"status": "down", "down": ["database", *down]}, 503)
    if services.database.space.is_full:
        return JSONResponse({"status": "down", "down": ["disk", *down]}, 503)
    return JSONResponse({"status": "degraded" if down else "ok", "down": down})


@router.get("/metrics", response_class=Response)
def metrics(_: Viewer, services: ServicesDep) -> Response:
    """Get the server's metrics in Prometheus's format. This needs a viewer's token."""
    content = generate_latest(REGISTRY) + generate_latest(_DatabaseCollector(services.database))
    return Response(content, media_type=CONTENT_TYPE_LATEST)


class _DatabaseCollector(Collector):
    def __init__(self, database: Database) -> None:
        self._database = database

    def collect(self) -> Iterator[Metric]:
        with self._database.read() as session:
            by_state = select(Run.state, func.count()).where(~Run.is_helper).group_by(Run.state)
            runs = session.execute(by_state).all()
            states = Counter(
                "busy" if slot.run_id else "unavailable" if slot.unavailable else "idle"
                for slot in slots.read_all(session)
            )
            oldest = select(Now() - func.min(Run.created_at)).where(Run.state == "queued")
            waited = session.scalar(oldest) or 0
        for name, counts in (("runs", runs), ("slots", states.items())):
            gauge = GaugeMetricFamily(
                f"trainprobe_{name}", f"{name.title()} by state.", labels=["state"]
            )
            for state, count in counts:
                gauge.add_metric([state], count)
            yield gauge
        yield GaugeMetricFamily(
            "trainprobe_longest_wait_seconds", "The oldest waiting run's age.", waited
        )
