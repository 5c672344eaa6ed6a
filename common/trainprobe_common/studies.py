"""The requests that begin and continue a study of a command."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import BeforeValidator, ConfigDict, Field, model_validator
from typing_extensions import Self

from trainprobe.options import MAX_SEED
from trainprobe.options.tune import MOST_RUNS, Entries
from trainprobe.reporting.wire import Scalar
from trainprobe.tuning.command import SEED, placeholders
from trainprobe.tuning.space import parse_space
from trainprobe_common.schemas import BundleRef, Labels, Name, Request, Terms, Words

_LEAST_BUDGET_WITH_OWN = 6


def _as_words(own: object) -> object:
    """Or a boolean would be taken for a number."""
    if not isinstance(own, Mapping):
        return own
    return {name: str(v) if isinstance(v, bool) else v for name, v in own.items()}


class CommandStudy(Terms, Labels):
    """A command with a `{name}` for each setting, and the metric that it logs."""

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {"command": "python a.py --lr {lr}", "space": ["lr=0..1"], "minimize": "loss"}
            ]
        }
    )

    command: Words = Field(description="A list, or one text. It is not run by a shell.")
    bundle: BundleRef | None = None
    space: Entries = Field(description="One or more, each as in `dropout=0..0.3`.")
    minimize: Name | None = Field(None, description="A metric. Its last value is a trial's score.")
    maximize: Name | None = None
    budget: float = Field(20, ge=3, le=MOST_RUNS, description="In runs of the command.")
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
        names, places = parse_space(self.space).keys(), placeholders(self.command)
        if not names:
            raise ValueError("a command has no default `space`. Give one, as in lr=log:1e-5..1e-2")
        if SEED in names:
            raise ValueError("`seed` is no setting to tune. Write {seed} in the command alone")
        if unused := [name for name in names if name not in places]:
            raise ValueError(
                f"`{unused[0]}` is in the space, but the command has no {{{unused[0]}}}"
            )
        if self.own is not None and (odd := self.own.keys() ^ names):
            raise ValueError(f"`own` and the space should name the same settings: see `{min(odd)}`")
        if self.own is not None and self.budget < _LEAST_BUDGET_WITH_OWN:
            raise ValueError(f"with `own`, the `budget` should be {_LEAST_BUDGET_WITH_OWN} or more")
        return self


class Continuation(Request):
    budget: float | None = Field(
        None, ge=1, le=MOST_RUNS, description="The new total. Left out, it stays as it was."
    )
