"""What the hook does in each Python process of a command, as its variables say."""

import importlib
import importlib.util
import json
import os
import sys

from . import applying, sharing
from .patching import on_import
from .sandbox.plan import Plan

SITE_FOLDER = os.path.join(os.path.dirname(__file__), "site")
#: The variable in which a probe gives its order.
PROBE = "TRAINPROBE_PROBE"


def start() -> None:
    if sharing.VARIABLE in os.environ:
        sharing.install()
    plan = Plan.from_environment()
    if plan and plan.overlays:
        from .sandbox import renaming

        renaming.install(plan)
    elif plan and plan.protected:
        from .sandbox import redirect

        redirect.install(plan)
    if plan and plan.shared:
        from .sandbox import probing

        probing.install(plan)
    if order := os.environ.get(PROBE):
        _probe(order)
        return
    if os.environ.get("TRAINPROBE_JOB"):
        from .capture.install import install

        install()
    if flags := os.environ.get(applying.VARIABLE):
        on_import("torch", lambda _: _apply(flags))


def _probe(order: str) -> None:
    """A probe also needs the engine, so the library around this folder is loaded by its name."""
    if "trainprobe" not in sys.modules:
        library = os.path.join(os.path.dirname(os.path.dirname(__file__)), "__init__.py")
        spec = importlib.util.spec_from_file_location("trainprobe", library)
        assert spec and spec.loader
        sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[spec.name])
    importlib.import_module("trainprobe.loop.start").install(order)


def _apply(flags: str) -> None:
    from .applying.flags import Flags
    from .applying.loop import Loop

    Loop(Flags(**json.loads(flags))).install()
