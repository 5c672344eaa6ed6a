"""A training set-up, described once."""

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

    docs/guides/workloads.md describes each key.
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
        return self.step if isinstance(self.step, StepHooks) else StepHooks()

    @classmethod
    def from_lightning(
        cls, module: Any, train: Any = None, val: Iterable[Any] | None = None, **keys: Any
    ) -> Workload:
        """A `LightningModule` with its loaders or data module. With neither, it brings its own.

        `keys` are other keys of the workload, for what the Trainer would set: `steps`, `clip`,
        `accumulation`, `precision`.
        """
        from trainprobe.workloads.lightning import describe

        return as_workload(describe(module, train, val, keys))

    @classmethod
    def from_trainer(cls, trainer: Any, **keys: Any) -> Workload:
        """What a Hugging Face `Trainer`, or a subclass, would train. `keys` replace its own."""
        from trainprobe.workloads.hugging_face import describe

        return as_workload(describe(trainer) | keys)


def as_workload(described: object) -> Workload:
    """A `Workload` from either spelling. A key that is set to `None` takes its default."""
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
