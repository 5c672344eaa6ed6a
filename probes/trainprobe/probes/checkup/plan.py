"""The run that the checkup advises, as its stages build it up."""

from dataclasses import dataclass, replace
from typing import Self

from trainprobe.engine.schedules import warmup_steps
from trainprobe.probes import recipe_code
from trainprobe.probes.checkup.batch_size import BatchChoice
from trainprobe.probes.lr_search.probe import LrSearchResult
from trainprobe.probes.lr_search.search import DECAY
from trainprobe.trials.context import ProbeContext


@dataclass(frozen=True, kw_only=True)
class FullRunComparison:
    """The final scores of the recipe's full run and the baseline's. A tie is not won or lost."""

    recipe: float
    baseline: float
    is_won: bool
    is_lost: bool
    basis: str


@dataclass(frozen=True, kw_only=True)
class AdvisedRun:
    """The advised settings, with the search and any comparison that led to them."""

    lr: float
    adds_decay: bool
    steps: int
    batch: BatchChoice
    clip: float | None
    #: The same for a user who keeps their schedule and their run's length in examples.
    plain_lr: float
    plain_steps: int
    plain_schedule: str
    world_size: int
    search: LrSearchResult
    comparison: FullRunComparison | None = None

    @classmethod
    def of(
        cls, result: LrSearchResult, batch: BatchChoice, context: ProbeContext, world_size: int
    ) -> Self:
        verdict, steps = result.verdict, result.search.facts.steps
        assert verdict.lr
        advised_clip = result.clip.threshold if result.clip and not verdict.is_kept else None
        return cls(
            lr=verdict.lr,
            adds_decay=verdict.adds_decay,
            steps=verdict.steps or steps,
            batch=batch,
            clip=context.trainer.workload.clip or advised_clip,
            plain_lr=verdict.plain_lr or verdict.lr,
            plain_steps=steps,
            plain_schedule=context.schedule.name,
            world_size=world_size,
            search=result,
        )

    def with_batch(self, batch: BatchChoice, lr_factor: float) -> Self:
        """Return the plan with the same examples in larger batches."""
        lr, plain_lr = (float(f"{lr_factor * each:.3g}") for each in (self.lr, self.plain_lr))
        steps = round(self.steps * self.batch.total / batch.total)
        return replace(self, batch=batch, lr=lr, plain_lr=plain_lr, steps=steps, plain_steps=steps)

    @property
    def schedule(self) -> str:
        return DECAY if self.adds_decay else self.plain_schedule

    @property
    def plain_warmup_steps(self) -> int | None:
        has_warm_up = self.plain_schedule in recipe_code.DECAYS
        return warmup_steps(self.plain_steps) if has_warm_up else None

    def is_unchanged(self, context: ProbeContext) -> bool:
        baseline = (context.trainer.rates.baseline, False, context.step_examples)
        return (self.lr, self.adds_decay, self.batch.total) == baseline
