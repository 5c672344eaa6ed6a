"""How much a search may spend: a share of a costly run, and whole runs of a cheap one."""

import math
from dataclasses import dataclass, replace
from typing import Self

#: Without a `budget`: the share of the real run that is planned, and the most for a hard case.
PLANNED_SHARE, HARD_SHARE = 0.4, 0.5
#: The budget, in runs, from which whole runs are trained; and the most that they take by default.
WHOLE_BUDGET, _MOST_RUNS = 6, 10
#: A run is cheap if the four of a usual sweep fit into a minute.
CHEAP_SECONDS = 15.0


@dataclass(frozen=True, kw_only=True)
class Allowance:
    """In real runs."""

    #: For short trials: what it means to spend, and the most.
    planned: float
    short: float
    #: The most for everything.
    total: float
    #: Whether whole runs follow the short trials.
    is_whole: bool = False
    seconds: float = math.inf
    #: The user's option, and whether `max_steps` allows less than that.
    budget: float | None = None
    is_capped: bool = False
    #: The real run's time, or 0 if that is not known.
    run_seconds: float = 0

    @classmethod
    def of(
        cls,
        budget: float | None,
        *,
        most: float = math.inf,
        seconds: float = math.inf,
        run_seconds: float = 0,
        may_be_whole: bool = True,
    ) -> Self:
        """`most` and `seconds` are the user's caps.

        >>> [Allowance.of(None, run_seconds=seconds).total for seconds in (10, 600_000)]
        [10, 0.5]
        """
        is_cheap = may_be_whole and 0 < run_seconds <= CHEAP_SECONDS
        wanted = budget or (_MOST_RUNS if is_cheap else HARD_SHARE)
        is_whole = may_be_whole and min(wanted, most) >= WHOLE_BUDGET
        if is_whole and WHOLE_BUDGET * run_seconds <= seconds:
            planned, short = PLANNED_SHARE, HARD_SHARE
        else:
            is_whole, wanted = False, budget or HARD_SHARE
            planned, short = min(budget or PLANNED_SHARE, most), min(wanted, most)
        return cls(
            planned=planned,
            short=short,
            total=min(wanted, most),
            is_whole=is_whole,
            seconds=seconds,
            budget=budget,
            is_capped=most < wanted,
            run_seconds=run_seconds,
        )

    @property
    def expected(self) -> float:
        return WHOLE_BUDGET if self.is_whole else self.planned

    def after(self, spent: float, seconds: float) -> Self:
        """What is left, with so many seconds. The search is always left half of its total."""
        spent = min(spent, self.total / 2)
        return replace(self.sparing(spent), total=self.total - spent, seconds=seconds)

    def sparing(self, share: float) -> Self:
        """With this much of the total kept from the short trials."""
        short = min(self.short, self.total - share)
        return replace(self, planned=min(self.planned, short), short=short)
