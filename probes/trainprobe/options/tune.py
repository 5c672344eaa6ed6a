from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, field_validator

from trainprobe.options.base import Probe
from trainprobe.tuning.space import as_entries, check_built_in, parse_space

MAX_RUNS = 200
Entries = Annotated[tuple[str, ...], BeforeValidator(as_entries)]


class Tune(Probe):
    """Tune any hyperparameters with short trials, then long ones, and check on another seed.

    Example:
        probe = tp.Tune(space=["lr=log:1e-5..1e-2", "weight_decay=log:1e-3..1"], budget=8)
        print(tp.run("train.py", probe).summary)
    """

    kind: Literal["tune"] = "tune"
    space: Entries = Field(
        (),
        description="A setting and its values, as in dropout=0..0.3, lr=log:1e-5..1e-2 or "
        "activation=relu,gelu. By default the learning rate, weight decay and warm-up.",
    )
    budget: float = Field(
        5.0, ge=1, le=MAX_RUNS, description="The compute to spend, in multiples of the real run."
    )

    @field_validator("space")
    @classmethod
    def _is_valid_space(cls, entries: tuple[str, ...]) -> tuple[str, ...]:
        check_built_in(parse_space(entries))
        return entries
