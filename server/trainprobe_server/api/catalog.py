"""The probes and examples that can be submitted."""

import inspect
from functools import cache

from fastapi import APIRouter
from pydantic import BaseModel

from trainprobe.examples import EXAMPLES
from trainprobe.options import DEFAULT_KIND, PROBES
from trainprobe.options.fields import OptionField, fields_of
from trainprobe_server.access import Viewer

router = APIRouter(tags=["runs"])


class ProbeForm(BaseModel):
    purpose: str
    options: list[OptionField]


class Catalog(BaseModel):
    probes: dict[str, ProbeForm]
    default_probe: str
    examples: dict[str, str]


@cache
def _catalog() -> Catalog:
    probes = {
        kind: ProbeForm(
            purpose=(inspect.getdoc(probe) or "").split("\n\n")[0], options=fields_of(probe)
        )
        for kind, probe in PROBES.items()
    }
    return Catalog(probes=probes, default_probe=DEFAULT_KIND, examples=EXAMPLES)


@router.get("/catalog")
def get_catalog(_: Viewer) -> Catalog:
    """List the probes with their options, and the built-in examples."""
    return _catalog()
