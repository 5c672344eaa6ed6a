"""The options of each probe. One class defines its CLI flags, its REST body and its form."""

import importlib
import operator
import pkgutil
from functools import reduce
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from trainprobe.options.base import Probe

MAX_SEED = 2**32 - 1
DEFAULT_KIND = "checkup"

# Import every module, so that each probe's class is a known subclass of `Probe`.
for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

PROBES: dict[str, type[Probe]] = {
    probe.model_fields["kind"].default: probe for probe in Probe.__subclasses__()
}

if TYPE_CHECKING:
    AnyProbe = Probe
else:
    AnyProbe = Annotated[reduce(operator.or_, PROBES.values()), Field(discriminator="kind")]

__all__ = ["DEFAULT_KIND", "MAX_SEED", "PROBES", "AnyProbe", "Probe"]
