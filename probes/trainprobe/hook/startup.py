"""What the hook does in each Python process of a command, as its variables say."""

import json
import os

from . import applying
from .patching import on_import
from .sandbox.plan import Plan

SITE_FOLDER = os.path.join(os.path.dirname(__file__), "site")


def start() -> None:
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
    if os.environ.get("TRAINPROBE_JOB"):
        from .capture.install import install

        install()
    if flags := os.environ.get(applying.VARIABLE):
        on_import("torch", lambda _: _apply(flags))


def _apply(flags: str) -> None:
    from .applying.flags import Flags
    from .applying.loop import Loop

    Loop(Flags(**json.loads(flags))).install()
