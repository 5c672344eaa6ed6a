"""Starts the parts of the hook that the environment variables ask for, in each Python process."""

import importlib
import importlib.util
import json
import os
import sys

from . import applying, sharing
from .patching import on_import
from .sandbox.plan import SandboxPlan

SITE_FOLDER = os.path.join(os.path.dirname(__file__), "site")
#: The variable through which a probe passes its instructions to the command's processes.
PROBE = "TRAINPROBE_PROBE"


def start() -> None:
    if sharing.VARIABLE in os.environ:
        sharing.install()
    plan = SandboxPlan.from_environment()
    if plan and plan.overlays:
        from .sandbox import renaming

        renaming.install(plan)
    elif plan and plan.protected:
        from .sandbox import redirect

        redirect.install(plan)
    if plan and plan.shared:
        from .sandbox import probing

        probing.install(plan)
    if instructions := os.environ.get(PROBE):
        _start_probe(instructions)
        return
    if os.environ.get("TRAINPROBE_JOB"):
        from .capture.install import install

        install()
    if flags := os.environ.get(applying.VARIABLE):
        on_import("torch", lambda _: _apply_flags(flags))


def _start_probe(instructions: str) -> None:
    """Load the whole library from beside this folder, since a probe also needs the engine."""
    if "trainprobe" not in sys.modules:
        library = os.path.join(os.path.dirname(os.path.dirname(__file__)), "__init__.py")
        spec = importlib.util.spec_from_file_location("trainprobe", library)
        assert spec and spec.loader
        sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[spec.name])
    importlib.import_module("trainprobe.loop.start").install(instructions)


def _apply_flags(flags: str) -> None:
    from .applying.flags import ExecFlags
    from .applying.interceptor import StepInterceptor

    StepInterceptor(ExecFlags(**json.loads(flags))).install()
