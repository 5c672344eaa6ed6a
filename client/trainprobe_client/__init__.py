"""Talk to a trainprobe server from Python."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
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
_HOMES = {
    "Client": "trainprobe_client.client",
    "Run": "trainprobe_common.schemas",
    "TrackedRun": "trainprobe_client.tracking",
    "track": "trainprobe_client.tracking",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Each name loads on first use, so that a script that only tracks pays only for that."""
        if name not in __all__:
            raise AttributeError(f"module 'trainprobe_client' has no attribute {name!r}")
        return getattr(importlib.import_module(_HOMES.get(name, "trainprobe_common.errors")), name)

    def __dir__() -> list[str]:
        return __all__
