"""The requests that start and continue a study of a command."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import BeforeValidator, ConfigDict, Field, model_validator
from typing_extensions import Self

from trainprobe.options import MAX_SEED
from trainprobe.options.tune import MAX_RUNS, Entries
from trainprobe.reporting.wire import Scalar
from trainprobe.tuning.command import SEED, stray_placeholders
from trainprobe.tuning.space import parse_space
from trainprobe_common.schemas import BundleRef, Labels, Name, RequestBody, Resources, Words

MIN_BUDGET_WITH_BASELINE = 6


def _booleans_to_strings(baseline: object) -> object:
    """Convert booleans to strings, which validation would otherwise turn into numbers."""
    if not isinstance(baseline, Mapping):
        return baseline
    return {name: str(v) if isinstance(v, bool) else v for name, v in baseline.items()}


class CommandStudy(Resources, Labels):
    """A command to tune, and the logged metric that ranks its trials.

    Each setting is a `{name}` placeholder in the command, or a key of a config file. If the command
    has no placeholder, the script's flags are detected.
    """

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {"command": "python a.py --lr {lr}", "space": ["lr=0..1"], "minimize": "loss"}
            ]
        }
    )

    command: Words = Field(description="A list or a string. It is not run by a shell.")
    bundle: BundleRef | None = None
    space: Entries = Field(
        (),
        description="Entries such as `dropout=0..0.3`. By default, a script's learning rate "
        "and weight decay.",
    )
    minimize: Name | None = Field(None, description="A metric. Its last value is a trial's score.")
    maximize: Name | None = None
    budget: float = Field(
        20, ge=3, le=MAX_RUNS, description="The budget, in full runs of the command."
    )
    own: Annotated[dict[str, Scalar] | None, BeforeValidator(_booleans_to_strings)] = Field(
        None,
        description="The baseline: your current value of each setting, which the best trial "
        "must beat.",
    )
    stop_early: bool = Field(False, description="Stop trials that fall behind the median.")
    seed: int = Field(
        0, ge=0, le=MAX_SEED, description="The seed for the samplers, and for `{seed}`."
    )
    watch: bool = Field(
        False, description="Record the loss, the learning rate and layer statistics of any script."
    )

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if bool(self.minimize) == bool(self.maximize):
            raise ValueError("name one metric, with `minimize` or with `maximize`")
        names = parse_space(self.space).keys()
        if not self.command:
            raise ValueError("give a `command`")
        if not names and stray_placeholders(self.command, ()):
            raise ValueError("a `{name}` needs its values in `space`, as in lr=log:1e-5..1e-2")
        if SEED in names:
            raise ValueError(
                "`seed` cannot be tuned. Write {seed} in the command, not in the space"
            )
        if self.own is not None and (unmatched := self.own.keys() ^ names):
            raise ValueError(
                f"`own` and the space should name the same settings: see `{min(unmatched)}`"
            )
        if self.own is not None and self.budget < MIN_BUDGET_WITH_BASELINE:
            raise ValueError(
                f"with `own`, the `budget` should be {MIN_BUDGET_WITH_BASELINE} or more"
            )
        return self


class Continuation(RequestBody):
    budget: float | None = Field(
        None, ge=1, le=MAX_RUNS, description="The new total budget. By default it is unchanged."
    )
