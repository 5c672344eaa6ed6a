"""Talk to a trainprobe server from Python."""

from trainprobe_client.client import Client
from trainprobe_client.errors import BundleError, ClientError, Refused, Unreachable
from trainprobe_client.schemas import Run
from trainprobe_client.tracking import TrackedRun, track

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
