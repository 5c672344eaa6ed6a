"""The requests that begin and continue a study of a command."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import BeforeValidator, ConfigDict, Field, model_validator
from typing_extensions import Self

from trainprobe.options import MAX_SEED
from trainprobe.options.tune import MAX_RUNS, Entries
from trainprobe.reporting.wire import Scalar
from trainprobe.tuning.command import SEED, stray_placeholders
from trainprobe.tuning.space import parse_space
from trainprobe_common.schemas import BundleRef, Labels, Name, Request, Terms, Words

LEAST_BUDGET_WITH_OWN = 6


def _as_words(own: object) -> object:
    """Or a boolean would be taken for a number."""
    if not isinstance(own, Mapping):
        return own
    return {name: str(v) if isinstance(v, bool) else v for name, v in own.items()}


class CommandStudy(Terms, Labels):
    """A command, and the metric that it logs. A setting is a `{name}` in it, or a key of a config
    file. With no `{name}`, a script's flags are found."""

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {"command": "python a.py --lr {lr}", "space": ["lr=0..1"], "minimize": "loss"}
            ]
        }
    )

    command: Words = Field(description="A list, or one text. It is not run by a shell.")
    bundle: BundleRef | None = None
    space: Entries = Field(
        (), description="Each as in `dropout=0..0.3`. Left out: a script's rate and decay."
    )
    minimize: Name | None = Field(None, description="A metric. Its last value is a trial's score.")
    maximize: Name | None = None
    budget: float = Field(20, ge=3, le=MAX_RUNS, description="In runs of the command.")
    own: Annotated[dict[str, Scalar] | None, BeforeValidator(_as_words)] = Field(
        None, description="Your own value of each setting, for the winner to beat."
    )
    stop_early: bool = Field(False, description="Stop trials that fall behind the median.")
    seed: int = Field(0, ge=0, le=MAX_SEED, description="For the samplers, and for `{seed}`.")
    watch: bool = Field(False, description="Record the loss, rate and layers of any script.")

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if bool(self.minimize) == bool(self.maximize):
            raise ValueError("name one metric, with `minimize` or with `maximize`")
        names = parse_space(self.space).keys()
        if not self.command:
            raise ValueError("give a `command`")
        if not names and stray_placeholders(self.command, ()):
            raise ValueError("a `{name}` needs its values in `space`, as in lr=log:1e-5..1e-2")
        if SEED in names:
            raise ValueError("`seed` is no setting to tune. Write {seed} in the command alone")
        if self.own is not None and (odd := self.own.keys() ^ names):
            raise ValueError(f"`own` and the space should name the same settings: see `{min(odd)}`")
        if self.own is not None and self.budget < LEAST_BUDGET_WITH_OWN:
            raise ValueError(f"with `own`, the `budget` should be {LEAST_BUDGET_WITH_OWN} or more")
        return self


class Continuation(Request):
    budget: float | None = Field(
        None, ge=1, le=MAX_RUNS, description="The new total. Left out, it stays as it was."
    )
