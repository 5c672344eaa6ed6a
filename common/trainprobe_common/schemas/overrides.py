"""What `exec` and `launch` apply to a command's training loop."""

import json
from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field, model_validator
from typing_extensions import Self

from trainprobe.hook.applying import VARIABLE
from trainprobe_common.schemas.fields import RequestBody


class Overrides(RequestBody):
    lr: float | None = Field(
        None, gt=0, description="The peak learning rate. The script's schedule is scaled to it."
    )
    own_lr: float | None = Field(
        None,
        gt=0,
        description="The script's peak learning rate, if its optimizer is created with another.",
    )
    decay: Literal["linear", "cosine"] | None = Field(
        None, description="After the warm-up, decay the learning rate to zero at the last step."
    )
    warmup: int | None = Field(
        None, ge=0, description="Raise the learning rate from zero over this many steps."
    )
    run_steps: int | None = Field(
        None, ge=1, description="The run's total number of optimizer steps."
    )
    start_step: int | None = Field(
        None, ge=0, description="The steps already taken, if the checkpoint lacks them."
    )
    grow_batch: int | None = Field(
        None,
        ge=2,
        description="Instead of decaying the learning rate, accumulate up to this many "
        "batches a step.",
    )
    clip: float | None = Field(None, gt=0, description="Clip the gradient's norm to this.")
    weight_decay: float | None = Field(
        None, ge=0, description="The weight decay. Parameter groups that have none keep none."
    )
    guard: bool = Field(False, description="Skip broken steps, and roll back after a loss spike.")
    watch: bool = Field(
        False, description="Record the loss, the learning rate and layer statistics of any script."
    )

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.decay and not self.run_steps:
            raise ValueError("a decay needs the run's length in optimizer steps: give --run-steps")
        if self.run_steps and (self.warmup or 0) >= self.run_steps:
            raise ValueError("--warmup should be shorter than --run-steps")
        if self.own_lr and not (self.lr or self.decay or self.grow_batch):
            raise ValueError(
                "--own-lr changes nothing by itself. Give the new learning rate with --lr"
            )
        return self

    @staticmethod
    def from_options(options: Mapping[str, Any]) -> "Overrides":
        return Overrides(**{k: v for k, v in options.items() if k in Overrides.model_fields})

    @property
    def given(self) -> dict[str, Any]:
        return self.model_dump(include=set(Overrides.model_fields), exclude_defaults=True)

    @property
    def changes(self) -> dict[str, Any]:
        """The overrides that change the training, which is all of them but `watch`."""
        return {name: value for name, value in self.given.items() if name != "watch"}

    def variables(self, inherited: Mapping[str, str]) -> dict[str, str]:
        """Return the environment variable that passes these overrides to the hook.

        Inherited overrides are kept, since a launched command may itself be `trainprobe exec`.
        """
        flags = json.loads(inherited.get(VARIABLE) or "{}") | self.given
        return {VARIABLE: json.dumps(flags)} if flags else {}
