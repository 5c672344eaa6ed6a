"""What a probe is handed."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from trainprobe.engine.evaluation import Evaluation
from trainprobe.engine.schedules import Schedule
from trainprobe.engine.start import StartingPoint
from trainprobe.engine.trainer import Trainer
from trainprobe.errors import WorkloadError
from trainprobe.reporting.events import Finding
from trainprobe.reporting.reporter import Reporter
from trainprobe.trials.cache import TrialCache
from trainprobe.trials.helpers import Helpers


class WholeRun(NamedTuple):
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
    #: The starting point's place in the data, in batches.
    position: int
    #: Examples in one batch, over all ranks. A step takes `accumulation` of those.
    batch_size: int
    #: The ranks among which a batch is divided, and the ids of all that train.
    replicas: int
    processes: Sequence[int]
    #: What the workload's `count` gives for one example, such as its tokens.
    example_count: float
    #: The real run's.
    schedule: Schedule
    cache: TrialCache
    out: Reporter
    #: The training data at another batch size. Raises `WorkloadError` if that cannot be had.
    train_at: Callable[[int], Iterable[Any]]
    #: What was reported of a script before the probe began, and no trial would show.
    known: Sequence[Finding] = ()
    #: Only a worker's job has any.
    helpers: Helpers | None = None
    finished_runs: Sequence[WholeRun] = ()
    #: For a script: a command that applies a recipe's settings, which are given by name.
    exec_command: Callable[[dict[str, Any]], str] | None = None

    @property
    def known_bugs(self) -> list[str]:
        return [finding.code for finding in self.known if finding.severity == "error"]

    @property
    def trains_more_later(self) -> bool:
        """Whether the real run goes on to train weights that no trial does."""
        return any(finding.code == "script_unfreezes" for finding in self.known)

    @property
    def is_length_known(self) -> bool:
        is_assumed = any(finding.code == "script_length_assumed" for finding in self.known)
        return self.trainer.workload.steps is not None and not is_assumed

    @property
    def is_adversarial(self) -> bool:
        """Whether its loss is an opponent's doing, as in a GAN, and so ranks nothing."""
        return any(finding.code == "script_adversarial" for finding in self.known)

    @property
    def step_examples(self) -> int:
        return self.batch_size * self.trainer.workload.accumulation

    @property
    def run_examples(self) -> int:
        """The real run's length, which a change of batch size keeps."""
        return self.schedule.steps * self.step_examples

    def rewind(self, order: int = 0, skip: int = 0) -> Trainer:
        """Go back to the starting point. Each `order` has its own shuffle and random draws."""
        self.start.rewind(self.position + skip, order)
        return self.trainer

    def uncached(self) -> "ProbeContext":
        return replace(self, cache=TrialCache(self.trainer))

    def note_assumed_length(self) -> None:
        """For a probe whose answer depends on the real run's length."""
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

    def require_whole_weights(self, purpose: str) -> None:
        self.require_gradients(purpose)
        if not (self.trainer.can.whole_weights and self.trainer.can.whole_state):
            raise WorkloadError(
                f"{purpose} needs all of the weights and the optimizer's state on each rank, and "
                "they are sharded. Probe the command with plain DDP, or run a checkup."
            )

    @contextmanager
    def resized(self, batch_size: int, accumulation: int = 1) -> Iterator["ProbeContext"]:
        """The same model, as far into the data, with other batches and as many examples to go."""
        trainer, own = self.trainer, self.batch_size
        steps = max(1, round(self.run_examples / (batch_size * accumulation)))
        held = trainer.stream.reserved
        with trainer.changed(
            trainer.stream.position * own // batch_size,
            range(held.start * own // batch_size, -(-held.stop * own // batch_size)),
            batch_size,
            train=trainer.workload.train if batch_size == own else self.train_at(batch_size),
            accumulation=accumulation,
            steps=trainer.workload.steps and steps,
        ):
            yield replace(
                self,
                position=self.position * own // batch_size,
                batch_size=batch_size,
                schedule=self.schedule.lasting(steps),
                cache=self.cache.after(["batches of", batch_size, accumulation]),
                finished_runs=(),  # these two speak of the command as it is
                exec_command=None,
            )
