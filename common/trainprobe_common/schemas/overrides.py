"""What `exec` and `launch` apply to a command's training loop."""

import json
from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field, model_validator
from typing_extensions import Self

from trainprobe.hook.applying import VARIABLE
from trainprobe_common.schemas.fields import Request


class Overrides(Request):
    lr: float | None = Field(
        None, gt=0, description="The peak learning rate. It scales the script's own schedule."
    )
    own_lr: float | None = Field(
        None, gt=0, description="The script's own peak, if its optimizer was made with another."
    )
    decay: Literal["linear", "cosine"] | None = Field(
        None, description="After the warm-up, fall to zero at the last step."
    )
    warmup: int | None = Field(None, ge=0, description="Rise from zero over this many steps.")
    run_steps: int | None = Field(None, ge=1, description="The run's optimizer steps, in all.")
    start_step: int | None = Field(
        None, ge=0, description="The steps already taken, if the checkpoint does not say."
    )
    grow_batch: int | None = Field(
        None, ge=2, description="In place of decay, join up to this many batches for a step."
    )
    clip: float | None = Field(None, gt=0, description="Clip the gradient's norm to this.")
    weight_decay: float | None = Field(
        None, ge=0, description="The weight decay. Groups that are exempt stay so."
    )
    guard: bool = Field(False, description="Skip broken steps, and go back after a blow-up.")
    watch: bool = Field(False, description="Record the loss, rate and layers of any script.")

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if self.decay and not self.run_steps:
            raise ValueError("a decay needs the run's length in optimizer steps: give --run-steps")
        if self.run_steps and (self.warmup or 0) >= self.run_steps:
            raise ValueError("--warmup should be shorter than --run-steps")
        if self.own_lr and not (self.lr or self.decay or self.grow_batch):
            raise ValueError("--own-lr changes nothing by itself. Give the new rate with --lr")
        return self

    @staticmethod
    def from_options(options: Mapping[str, Any]) -> "Overrides":
        return Overrides(**{k: v for k, v in options.items() if k in Overrides.model_fields})

    @property
    def given(self) -> dict[str, Any]:
        return self.model_dump(include=set(Overrides.model_fields), exclude_defaults=True)

    @property
    def changes(self) -> dict[str, Any]:
        """Those that change the training, and so must not go unapplied."""
        return {name: value for name, value in self.given.items() if name != "watch"}

    def variables(self, inherited: Mapping[str, str]) -> dict[str, str]:
        """For the hook. A launch's command may itself be an `exec`, which then adds to these."""
        flags = json.loads(inherited.get(VARIABLE) or "{}") | self.given
        return {VARIABLE: json.dumps(flags)} if flags else {}
