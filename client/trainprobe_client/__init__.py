"""The Python client of a trainprobe server: `track` records a run, and `Client` calls the API."""

from typing import TYPE_CHECKING

from trainprobe.lazy import load_on_first_use

if TYPE_CHECKING:
    from trainprobe.hook.capture.media import Audio, Histogram, Image, Table, Text
    from trainprobe_client.client import Client
    from trainprobe_client.tracking import TrackedRun, track
    from trainprobe_common.errors import BundleError, ClientError, Refused, Unreachable
    from trainprobe_common.schemas import Run

__all__ = [
    "Audio",
    "BundleError",
    "Client",
    "ClientError",
    "Histogram",
    "Image",
    "Refused",
    "Run",
    "Table",
    "Text",
    "TrackedRun",
    "Unreachable",
    "track",
]

if not TYPE_CHECKING:
    __getattr__ = load_on_first_use(
        __name__,
        {
            ".client": "Client",
            ".tracking": "TrackedRun track",
            "trainprobe.hook.capture.media": "Audio Histogram Image Table Text",
            "trainprobe_common.errors": "BundleError ClientError Refused Unreachable",
            "trainprobe_common.schemas": "Run",
        },
    )
    __dir__ = __all__.copy
