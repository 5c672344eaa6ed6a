"""What a probe may spend."""

import math
from time import monotonic

from trainprobe.engine.usage import Usage


class Budget:
    """In examples trained, of which one that is only evaluated is a third; and in seconds.

    It reads the engine's own count, so nothing that trains or evaluates can go uncharged.
    `example_count` is what that count gives for one example.
    """

    def __init__(
        self,
        usage: Usage,
        examples: float = math.inf,
        seconds: float = math.inf,
        example_count: float = 1.0,
    ) -> None:
        self.total, self.seconds = examples, seconds
        #: Whether the clock has refused something that the examples would have paid for.
        self.was_short_of_time = False
        #: Whether it also pays for trials that free slots trained ahead, and that were not needed.
        self.is_strict = True
        #: The work on those that it does not pay for, which `spent` leaves out.
        self.excused = 0.0
        self._usage, self._work_before, self._example_count = usage, usage.work, example_count
        self._deadline = monotonic() + seconds
        self._timed_examples, self._timed_seconds = 0.0, 0.0

    @property
    def spent(self) -> float:
        return (self._usage.work - self._work_before) / self._example_count - self.excused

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
        """For work that another slot did, and gave no count of."""
        self._usage.trained_examples += math.floor(examples * self._example_count)

    def excuse(self, examples: float) -> None:
        """Leave this much work out of `spent`, unless the budget is strict."""
        self.excused += 0 if self.is_strict else examples

    def record_pace(self, examples: int, seconds: float) -> None:
        self._timed_examples += examples
        self._timed_seconds += seconds

    def seconds_for(self, examples: float) -> float:
        """At the pace so far, or 0 if nothing has been timed."""
        return examples * self._timed_seconds / (self._timed_examples or 1)

    def _examples_in_time(self) -> float:
        """Infinite until enough has been timed, so that one slow moment decides nothing."""
        if (left := self.seconds_left) <= 0:
            return 0
        if self._timed_seconds < self.seconds / 100:
            return math.inf
        return left * self._timed_examples / self._timed_seconds
