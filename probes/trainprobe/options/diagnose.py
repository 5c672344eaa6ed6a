from typing import ClassVar, Literal

from pydantic import Field

from trainprobe.options.base import Probe
from trainprobe.reporting.labels import Label, Labels


class Diagnose(Probe):
    """Look for common training bugs, and report each with its evidence and its fix.

    Example:
        for finding in tp.run("train.py", tp.Diagnose()).findings:
            print(finding.severity, finding.code, finding.message)
    """

    kind: Literal["diagnose"] = "diagnose"
    steps: int = Field(150, ge=20, le=100_000, description="Optimizer steps in each trial.")

    labels: ClassVar[Labels] = {
        "problems": Label(
            "Problems", "The errors and warnings that were found, not counting notes."
        ),
    }
