"""What the hook does in each Python process of a command, as its variables say."""

import importlib
import os
import sys

from .sandbox.plan import Plan

SITE_FOLDER = os.path.join(os.path.dirname(__file__), "site")
#: Names a `module:function` to call as well.
ON_START = "TRAINPROBE_ON_START"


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
    module, _, function = os.environ.get(ON_START, "").partition(":")
    try:
        if module:
            getattr(importlib.import_module(module), function)()
    except ImportError as error:
        print(f"trainprobe cannot watch {sys.executable}: {error}", file=sys.stderr)
