"""How much a search may spend: a fraction of a long run, or several full runs of a cheap one."""

import math
from dataclasses import dataclass, replace
from typing import Self

#: With no `budget`: the fraction of the real run that is planned, and the max for a hard case.
PLANNED_SHARE, HARD_SHARE = 0.4, 0.5
#: In real runs: the min budget at which full runs are trained, and a cheap run's default budget.
FULL_RUN_BUDGET, _CHEAP_BUDGET = 6, 10
#: A run is cheap if a typical sweep of four of them takes at most a minute.
CHEAP_SECONDS = 15.0


@dataclass(frozen=True, kw_only=True)
class Allowance:
    """A search's budget, in multiples of the real run."""

    #: The planned cost of the short trials, and their max cost.
    planned: float
    short: float
    #: The max cost of everything.
    total: float
    #: Whether full runs follow the short trials.
    has_full_runs: bool = False
    seconds: float = math.inf
    #: The user's `budget`, and whether `max_steps` allows less than that.
    budget: float | None = None
    is_capped: bool = False
    #: The real run's time, or 0 if that is not known.
    run_seconds: float = 0

    @classmethod
    def of(
        cls,
        budget: float | None,
        *,
        max_runs: float = math.inf,
        seconds: float = math.inf,
        run_seconds: float = 0,
        allows_full_runs: bool = True,
    ) -> Self:
        """Build the allowance for a `budget`, within the user's caps `max_runs` and `seconds`.

        >>> [Allowance.of(None, run_seconds=seconds).total for seconds in (10, 600_000)]
        [10, 0.5]
        """
        is_cheap = allows_full_runs and 0 < run_seconds <= CHEAP_SECONDS
        wanted = budget or (_CHEAP_BUDGET if is_cheap else HARD_SHARE)
        has_full_runs = allows_full_runs and min(wanted, max_runs) >= FULL_RUN_BUDGET
        if has_full_runs and FULL_RUN_BUDGET * run_seconds <= seconds:
            planned, short = PLANNED_SHARE, HARD_SHARE
        else:
            has_full_runs, wanted = False, budget or HARD_SHARE
            planned, short = min(budget or PLANNED_SHARE, max_runs), min(wanted, max_runs)
        return cls(
            planned=planned,
            short=short,
            total=min(wanted, max_runs),
            has_full_runs=has_full_runs,
            seconds=seconds,
            budget=budget,
            is_capped=max_runs < wanted,
            run_seconds=run_seconds,
        )

    @property
    def expected(self) -> float:
        """The likely cost of the search."""
        return FULL_RUN_BUDGET if self.has_full_runs else self.planned

    def after(self, spent: float, seconds: float) -> Self:
        """Return what is left after `spent`, with a new time limit. At least half is left."""
        spent = min(spent, self.total / 2)
        return replace(self.reserving(spent), total=self.total - spent, seconds=seconds)

    def reserving(self, share: float) -> Self:
        """Return the allowance with `share` of the total kept back from the short trials."""
        short = min(self.short, self.total - share)
        return replace(self, planned=min(self.planned, short), short=short)
