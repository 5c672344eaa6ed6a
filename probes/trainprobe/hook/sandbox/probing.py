"""What each Python process of a probe needs beyond its view of the disk."""

from . import trackers
from .plan import Plan


def install(plan: Plan) -> None:
    trackers.install()
