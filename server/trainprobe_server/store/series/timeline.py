"""What follows from when a run's segments ran. When they reached the server plays no part."""

from collections.abc import Sequence

from trainprobe_server.store.models import Attempt


def position(segment: Attempt) -> tuple[float, int]:
    return segment.started_at, segment.number


def follows(later: Attempt, earlier: Attempt) -> bool:
    """Whether one began after the other's last sign of life. If not, they ran side by side."""
    return position(later) > position(earlier) and later.started_at >= earlier.last_active


def deciding(segments: Sequence[Attempt]) -> Attempt:
    """The segment whose state is the run's: one that is alive, or else the last to have been.

    In a distributed job the first crash decides, on whichever rank: the others follow from it.
    """

    def first_crash(leader: Attempt) -> Attempt:
        ranks = [each for each in segments if leader.number in (each.number, each.leader)]
        crashed = [each for each in ranks if each.outcome == "failed"]
        return min(crashed, key=lambda each: each.last_active, default=leader)

    def recency(leader: Attempt) -> tuple[bool, float, int]:
        is_alive = leader.outcome is None and first_crash(leader) is leader
        return is_alive, leader.last_active, leader.number

    return first_crash(max((each for each in segments if each.leader is None), key=recency))
