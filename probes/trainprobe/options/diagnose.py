from typing import ClassVar, Literal

from pydantic import Field

from trainprobe.options.base import Probe
from trainprobe.reporting.labels import Label, Labels


class Diagnose(Probe):
    """What is broken: each bug by name, with its evidence and its remedy."""

    kind: Literal["diagnose"] = "diagnose"
    steps: int = Field(150, ge=20, le=100_000, description="Optimizer steps in each short run.")

    labels: ClassVar[Labels] = {
        "problems": Label(
            "Problems", "The errors and warnings that were found, not counting notes."
        ),
    }
