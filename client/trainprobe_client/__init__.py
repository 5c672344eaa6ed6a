"""Talk to a trainprobe server from Python."""

from trainprobe_client.client import Client
from trainprobe_client.tracking import TrackedRun, track
from trainprobe_common.errors import BundleError, ClientError, Refused, Unreachable
from trainprobe_common.schemas import Run

__all__ = [
    "BundleError",
    "Client",
    "ClientError",
    "Refused",
    "Run",
    "TrackedRun",
    "Unreachable",
    "track",
]
