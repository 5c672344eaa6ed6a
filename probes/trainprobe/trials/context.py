"""The context that a probe receives."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from trainprobe.engine.evaluation import Evaluation
from trainprobe.engine.schedules import ScheduleShape
from trainprobe.engine.start import StartingPoint
from trainprobe.engine.trainer import Trainer
from trainprobe.errors import WorkloadError
from trainprobe.reporting.events import Finding
from trainprobe.reporting.reporter import Reporter
from trainprobe.trials.cache import TrialCache
from trainprobe.trials.helpers import Helpers


class FinishedRunLoss(NamedTuple):
    """A finished run of the probed command: its peak learning rate, and its validation loss."""

    lr: float
    loss: float
    metric: str


@dataclass(frozen=True, kw_only=True)
class ProbeContext:
    """The workload at the probe's starting point, with all that is needed to train it."""

    trainer: Trainer
    evaluation: Evaluation
    start: StartingPoint
    #: The starting point's position in the data, in batches.
    position: int
    #: Examples in one batch, over all ranks. A step takes `accumulation` of those.
    batch_size: int
    #: The number of ranks among which a batch is divided.
    replicas: int
    #: The process ids of all ranks.
    processes: Sequence[int]
    #: What the workload's `count` gives for one example, such as its tokens.
    example_count: float
    #: The real run's learning rate schedule.
    schedule: ScheduleShape
    cache: TrialCache
    out: Reporter
    #: Returns the training data at another batch size, or raises `WorkloadError`.
    train_at: Callable[[int], Iterable[Any]]
    #: Findings about a script from before the probe began, which no trial would reveal.
    prior_findings: Sequence[Finding] = ()
    #: Set only in a job on a worker.
    helpers: Helpers | None = None
    finished_runs: Sequence[FinishedRunLoss] = ()
    #: For a script: returns the command that applies a recipe's settings, given by name.
    exec_command: Callable[[dict[str, Any]], str] | None = None

    @property
    def known_bugs(self) -> list[str]:
        return [finding.code for finding in self.prior_findings if finding.severity == "error"]

    @property
    def trains_more_later(self) -> bool:
        """Whether the real run later unfreezes weights that no trial trains."""
        return any(finding.code == "script_unfreezes" for finding in self.prior_findings)

    @property
    def is_length_known(self) -> bool:
        is_assumed = any(finding.code == "script_length_assumed" for finding in self.prior_findings)
        return self.trainer.workload.steps is not None and not is_assumed

    @property
    def is_adversarial(self) -> bool:
        """Whether the loss depends on an opponent, as in a GAN, and so cannot rank trials."""
        return any(finding.code == "script_adversarial" for finding in self.prior_findings)

    @property
    def step_examples(self) -> int:
        return self.batch_size * self.trainer.workload.accumulation

    @property
    def run_examples(self) -> int:
        """The real run's length in examples, which stays the same at any batch size."""
        return self.schedule.steps * self.step_examples

    def rewind(self, order: int = 0, skip: int = 0) -> Trainer:
        """Go back to the starting point. Each `order` has its own shuffle and random draws."""
        self.start.rewind(self.position + skip, order)
        return self.trainer

    def uncached(self) -> "ProbeContext":
        return replace(self, cache=TrialCache(self.trainer))

    def note_assumed_length(self) -> None:
        """Report a finding if the real run's length was assumed, and the answer depends on it."""
        if self.trainer.workload.steps is None:
            self.out.finding(
                "note",
                "assumed_steps",
                f"The workload does not give `steps`, so a real run of {self.schedule.steps:,} "
                "steps was assumed. The answer depends on that length: add the key.",
            )

    def require_gradients(self, purpose: str) -> None:
        if not self.trainer.can.raw_gradients:
            raise WorkloadError(
                f"{purpose} needs raw gradients, which a script or a workload hides if it takes "
                "its own step. In a factory, give `loss` or `step` in place of `update`."
            )

    def require_unsharded_weights(self, purpose: str) -> None:
        self.require_gradients(purpose)
        if not (self.trainer.can.unsharded_weights and self.trainer.can.unsharded_state):
            raise WorkloadError(
                f"{purpose} needs all of the weights and the optimizer's state on each rank, and "
                "they are sharded. Probe the command with plain DDP, or run a checkup."
            )

    @contextmanager
    def resized(self, batch_size: int, accumulation: int = 1) -> Iterator["ProbeContext"]:
        """Yield the context at another batch size, at the same position and length in examples."""
        trainer, baseline_size = self.trainer, self.batch_size
        steps = max(1, round(self.run_examples / (batch_size * accumulation)))
        is_same_size = batch_size == baseline_size
        held = trainer.stream.reserved
        first = held.start * baseline_size // batch_size
        stop = -(-held.stop * baseline_size // batch_size)  # rounded up, to hold out every row
        with trainer.changed(
            trainer.stream.position * baseline_size // batch_size,
            range(first, stop),
            batch_size,
            train=trainer.workload.train if is_same_size else self.train_at(batch_size),
            accumulation=accumulation,
            steps=trainer.workload.steps and steps,
        ):
            yield replace(
                self,
                position=self.position * baseline_size // batch_size,
                batch_size=batch_size,
                schedule=self.schedule.with_length(steps),
                cache=self.cache.after(["batches of", batch_size, accumulation]),
                finished_runs=(),  # these two apply only at the baseline batch size
                exec_command=None,
            )
