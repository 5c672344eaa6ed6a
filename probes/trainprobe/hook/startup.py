"""What the hook does in each Python process of a command, as its variables say."""

import os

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
