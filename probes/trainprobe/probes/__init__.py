"""The probes. The probe of kind `a-b` is the function `run` in the module or package `a_b`."""

import importlib

from trainprobe.options import Probe
from trainprobe.trials.context import ProbeContext


def run(options: Probe, context: ProbeContext) -> None:
    importlib.import_module(f"{__name__}.{options.kind.replace('-', '_')}").run(options, context)
