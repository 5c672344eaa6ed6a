from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, field_validator

from trainprobe.options.base import Probe
from trainprobe.tuning.space import as_entries, check_built_in, parse_space

MOST_RUNS = 200
Entries = Annotated[tuple[str, ...], BeforeValidator(as_entries)]


class Tune(Probe):
    """The best of any settings, from short trials and then long ones, checked on another seed."""

    kind: Literal["tune"] = "tune"
    space: Entries = Field(
        (),
        description="A setting and its values, as in dropout=0..0.3, lr=log:1e-5..1e-2 or "
        "activation=relu,gelu. Left out: the rate, weight decay and warm-up.",
    )
    budget: float = Field(5.0, ge=1, le=MOST_RUNS, description="How much to spend, in real runs.")

    @field_validator("space")
    @classmethod
    def _is_possible(cls, entries: tuple[str, ...]) -> tuple[str, ...]:
        check_built_in(parse_space(entries))
        return entries
