"""`Workload`: the model, optimizer and data that a probe trains."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import MISSING, dataclass, fields
from typing import TYPE_CHECKING, Any, Literal

from trainprobe.errors import WorkloadError, suggest
from trainprobe.workloads.hooks import StepHooks

if TYPE_CHECKING:
    from torch import Tensor, nn
    from torch.optim import Optimizer


@dataclass(kw_only=True, repr=False, eq=False)
class Workload:
    """A model, its optimizer and its data. A plain dict with the same keys works everywhere.

    See docs/guides/workloads.md for the details.

    Args:
        model: The model to train.
        optimizer: Its optimizer, or a list of them.
        train: The training batches.
        val: The validation batches.
        loss: `(outputs, targets) -> loss`, for batches of the form `(inputs, targets, ...)`.
        step: `(model, batch) -> loss`, for any other batch.
        update: `(model, batch) -> loss`, which also does the backward pass and optimizer step.
        steps: The real run's optimizer steps. If it is left out, 10,000 are assumed.
        schedule: "cosine", "linear", "constant" or "wsd", or `(optimizer, steps) -> scheduler`.
        accumulation: The batches in each optimizer step.
        clip: The maximum gradient norm.
        precision: The precision of the forward pass.
        count: `batch -> int`, to measure a batch in a unit other than examples, such as tokens.
        score: `(model, val) -> float`, to judge trials in place of the loss. Lower is better.
        data_version: Any label for the data. Probes with the same label share cached trials, even
            if the data is too large to compare. Change it when the data changes.

    Example:
        workload = tp.Workload(
            model=model,
            optimizer=torch.optim.AdamW(model.parameters()),
            train=loader,
            loss=torch.nn.functional.cross_entropy,
            steps=2000,
        )
        report = tp.run(workload, tp.Checkup())
    """

    model: nn.Module
    optimizer: Optimizer | Sequence[Optimizer]
    train: Iterable[Any]
    val: Iterable[Any] | None = None
    loss: Callable[[Any, Any], Tensor] | None = None
    step: Callable[[Any, Any], Tensor] | None = None
    update: Callable[[Any, Any], Tensor | float] | None = None
    steps: int | None = None
    schedule: str | Callable[[Any, int], Any] = "cosine"
    accumulation: int = 1
    clip: float | None = None
    precision: Literal["fp32", "bf16", "fp16"] = "fp32"
    count: Callable[[Any], int] | None = None
    score: Callable[[Any, Any], float] | None = None
    data_version: str | int | None = None

    @property
    def hooks(self) -> StepHooks:
        """The hooks of `step`. They do nothing if it is a plain function."""
        return self.step if isinstance(self.step, StepHooks) else StepHooks()

    @classmethod
    def from_lightning(
        cls, module: Any, train: Any = None, val: Iterable[Any] | None = None, **keys: Any
    ) -> Workload:
        """Build a workload from a `LightningModule`. No Trainer is run.

        Args:
            module: The module. Its `training_step` gives the loss, and its `configure_optimizers`
                gives the optimizer and the schedule.
            train: The training loaders, or a data module. By default they are the module's.
            val: The validation loader.
            **keys: Other keys of the workload. Use them for what the Trainer would set: `steps`,
                `clip`, `accumulation` and `precision`.

        Returns:
            The workload.

        Raises:
            WorkloadError: If the module optimizes manually and no `update` is given.

        Example:
            workload = tp.Workload.from_lightning(module, datamodule, steps=5000, clip=1.0)
        """
        from trainprobe.workloads.lightning import describe

        return as_workload(describe(module, train, val, keys))

    @classmethod
    def from_trainer(cls, trainer: Any, **keys: Any) -> Workload:
        """Build a workload from a Hugging Face `Trainer`, which is left as it was.

        Args:
            trainer: A `Trainer`, or an instance of a subclass.
            **keys: Keys of the workload, which replace those read from the Trainer.

        Returns:
            The workload.

        Raises:
            WorkloadError: If the Trainer is set up for several processes, or draws its data from
                the model, as `GRPOTrainer` does.

        Example:
            report = tp.run(tp.Workload.from_trainer(trainer), tp.Checkup())
        """
        from trainprobe.workloads.hugging_face import describe

        return as_workload(describe(trainer) | keys)


def as_workload(described: object) -> Workload:
    """Check a dict or a `Workload`, and return a new `Workload`. `None` means a key's default."""
    if isinstance(described, Workload):
        described = vars(described)
    if not isinstance(described, Mapping):
        raise WorkloadError(
            f"A workload is a dict or a tp.Workload, but this is a {type(described).__name__}. "
            "Return dict(model=..., optimizer=..., train=..., loss=...) from the factory."
        )
    keys = {field.name: field for field in fields(Workload)}
    for key in described:
        if key not in keys:
            raise WorkloadError(f"A workload has no key `{key}`. {suggest(str(key), keys)}")
    given = {key: value for key, value in described.items() if value is not None}
    for key, field in keys.items():
        if field.default is MISSING and key not in given:
            raise WorkloadError(
                f"The workload has no `{key}`. It needs model, optimizer and train."
            )
    return Workload(**given)
