"""Ordering a run's segments by when they ran, regardless of when their data arrived."""

from collections.abc import Sequence

from trainprobe_server.store.models import Attempt


def position(segment: Attempt) -> tuple[float, int]:
    return segment.started_at, segment.number


def follows(later: Attempt, earlier: Attempt) -> bool:
    """Return whether `later` started after `earlier` was last active, so they did not overlap."""
    return position(later) > position(earlier) and later.started_at >= earlier.last_active


def deciding_segment(segments: Sequence[Attempt]) -> Attempt:
    """Return the segment that decides the run's state: a live one, or else the last to be active.

    In a distributed job it is the first rank to crash, since that crash causes the others.
    """

    def first_crash(leader: Attempt) -> Attempt:
        ranks = [each for each in segments if leader.number in (each.number, each.leader)]
        crashed = [each for each in ranks if each.outcome == "failed"]
        return min(crashed, key=lambda each: each.last_active, default=leader)

    def recency(leader: Attempt) -> tuple[bool, float, int]:
        is_alive = leader.outcome is None and first_crash(leader) is leader
        return is_alive, leader.last_active, leader.number

    return first_crash(max((each for each in segments if each.leader is None), key=recency))
