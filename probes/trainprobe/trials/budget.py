"""The limits on a probe's work and time."""

import math
from time import monotonic

from trainprobe.engine.usage import Usage


class Budget:
    """A limit in trained examples, and one in seconds. An evaluated example counts as a third.

    It reads the engine's `Usage`, so no training or evaluation goes uncharged. `example_count` is
    what `Usage` counts for one example.
    """

    def __init__(
        self,
        usage: Usage,
        examples: float = math.inf,
        seconds: float = math.inf,
        example_count: float = 1.0,
    ) -> None:
        self.total, self.seconds = examples, seconds
        #: Whether the time limit has ruled out work that the limit in examples allowed.
        self.was_short_of_time = False
        #: Whether it is also charged for trials that helpers trained ahead and that went unused.
        self.is_strict = True
        #: The work on such trials that was not charged, and that `spent` leaves out.
        self.waived = 0.0
        self._usage, self._work_before, self._example_count = usage, usage.work, example_count
        self._deadline = monotonic() + seconds
        self._timed_examples, self._timed_seconds = 0.0, 0.0

    @property
    def spent(self) -> float:
        return (self._usage.work - self._work_before) / self._example_count - self.waived

    @property
    def is_overdue(self) -> bool:
        return self.seconds_left <= 0

    @property
    def seconds_left(self) -> float:
        return self._deadline - monotonic()

    def affords(self, examples: float) -> bool:
        if self.spent + examples > self.total:
            return False
        in_time = examples <= self._examples_in_time()
        self.was_short_of_time |= not in_time
        return in_time

    def charge(self, examples: float) -> None:
        """Charge for work that a helper did but never reported."""
        self._usage.trained_examples += math.floor(examples * self._example_count)

    def waive(self, examples: float) -> None:
        """Leave this much work out of `spent`, unless the budget is strict."""
        self.waived += 0 if self.is_strict else examples

    def record_speed(self, examples: int, seconds: float) -> None:
        self._timed_examples += examples
        self._timed_seconds += seconds

    def seconds_for(self, examples: float) -> float:
        """Estimate the time at the speed measured so far, or return 0 if nothing was timed."""
        return examples * self._timed_seconds / (self._timed_examples or 1)

    def _examples_in_time(self) -> float:
        """Estimate how many examples fit in the time that is left.

        It is infinite until enough has been timed, so that one slow step decides nothing.
        """
        if (left := self.seconds_left) <= 0:
            return 0
        if self._timed_seconds < self.seconds / 100:
            return math.inf
        return left * self._timed_examples / self._timed_seconds
