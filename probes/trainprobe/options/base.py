"""The options that every probe has."""

import os
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from trainprobe.errors import OptionError, suggest
from trainprobe.reporting.labels import Labels

LearningRate = Annotated[float, Field(gt=0, le=1e30)]
PathText = Annotated[
    str, BeforeValidator(lambda path: os.fspath(path) if isinstance(path, os.PathLike) else path)
]


class Probe(BaseModel):
    """The base class of every probe's options, with the options that all probes share.

    Pass an instance of a subclass, such as `Checkup`, to `trainprobe.run`. Instances are immutable.
    An unknown option or an invalid value raises `OptionError`.

    Example:
        probe = tp.LrSearch(batch_size=64, checkpoint="start.pt")
        report = tp.run("train.py", probe)
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    kind: str
    lr: LearningRate | None = Field(None, description="Override the workload's learning rate.")
    batch_size: int | None = Field(
        None, ge=1, le=2**31, description="Override the workload's batch size."
    )
    weight_decay: float | None = Field(
        None, ge=0, description="Override the workload's weight decay."
    )
    checkpoint: PathText | None = Field(
        None,
        description="A state dict or safetensors file to start from, on the machine that runs "
        "the probe.",
    )
    after_steps: int | None = Field(
        None,
        ge=0,
        le=10_000_000,
        description="Train this many steps of the real run before probing.",
    )
    same_data: bool = Field(
        False,
        description="The data has not changed since the last probe, so reuse that probe's cached "
        "trials even if the data is too large to compare.",
    )
    snapshot: Literal["auto", "memory", "disk"] = Field(
        "auto", description="Where to keep copies of the model's state; auto picks by size."
    )

    #: The title and help text of each value that the probe reports.
    labels: ClassVar[Labels] = {}

    def __init__(self, /, **options: Any) -> None:
        try:
            super().__init__(**options)
        except ValidationError as error:
            raise OptionError(_explain(type(self), error)) from None

    # Nested validation then skips __init__, so that a REST error still names its field.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]


def most_specific_error(problems: Sequence[Any]) -> Any:
    """Return the most specific of one option's validation errors.

    Each member of a union gives an error, but most of them only say that the type is wrong.
    """
    return min(problems, key=lambda problem: problem["type"].endswith("_type"))


def _explain(probe: type[Probe], error: ValidationError) -> str:
    name = str(error.errors()[0]["loc"][0])
    problem = most_specific_error([each for each in error.errors() if each["loc"][0] == name])
    if problem["type"] == "extra_forbidden":
        return f"{probe.__name__} has no option `{name}`. {suggest(name, probe.model_fields)}"
    reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    return f"`{name}` cannot be {problem['input']!r}: {reason}."
