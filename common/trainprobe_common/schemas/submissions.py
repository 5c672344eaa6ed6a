"""The requests that queue a job."""

from typing import Annotated

from pydantic import ConfigDict, Field, JsonValue, ValidationInfo, field_validator, model_validator
from typing_extensions import Self

from trainprobe.errors import suggest
from trainprobe.examples import EXAMPLES
from trainprobe.options import MAX_SEED, AnyProbe
from trainprobe.workloads.targets import DEFAULT_FACTORY
from trainprobe_common import limits
from trainprobe_common.params import parse_text
from trainprobe_common.schemas.fields import (
    Name,
    Request,
    RunId,
    Settings,
    Words,
    or_text,
)
from trainprobe_common.schemas.jobs import BundleRef, Code, Labels, ScriptCall, Terms
from trainprobe_common.schemas.overrides import Overrides


class Submission(Code, Terms, Labels):
    """A probe, and one of `example`, `source` or `bundle` to run it on."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"probe": {"kind": "lr-range"}, "example": "fashion"}]}
    )

    source: str | None = Field(
        None, max_length=limits.SOURCE_CHARACTERS, description="The text of a workload file."
    )
    file_name: Name | None = Field(None, description="What to call `source`, as in train.py.")
    probe: AnyProbe
    params: Annotated[Settings, or_text(parse_text, dict[str, JsonValue])] = Field(
        {}, description="Keyword arguments for the factory: an object, or text as in `a=8 b=tanh`."
    )
    seed: int = Field(0, ge=0, le=MAX_SEED)

    @field_validator("example")
    @classmethod
    def _is_built_in(cls, example: str | None) -> str | None:
        if example is not None and example not in EXAMPLES:
            raise ValueError(f"there is no example of that name. {suggest(example, EXAMPLES)}")
        return example

    @field_validator("factory")
    @classmethod
    def _is_a_python_name(cls, factory: str) -> str:
        if not factory.isidentifier():
            raise ValueError("it should be the name of a function, such as `workload`")
        return factory

    @field_validator("script")
    @classmethod
    def _stands_alone(cls, script: ScriptCall | None, info: ValidationInfo) -> ScriptCall | None:
        if script and info.data.get("example"):
            raise ValueError("an example is no script. Give its settings as params")
        if script and info.data.get("factory", DEFAULT_FACTORY) != DEFAULT_FACTORY:
            raise ValueError("this is for a script, which has no factory. Leave out one of the two")
        return script

    @field_validator("params")
    @classmethod
    def _are_for_a_factory(cls, params: Settings, info: ValidationInfo) -> Settings:
        if params and info.data.get("script"):
            raise ValueError("a script takes no params. Give these among the script's arguments")
        return params

    @model_validator(mode="after")
    def _has_code(self) -> Self:
        if sum(code is not None for code in (self.example, self.source, self.bundle)) != 1:
            raise ValueError("give exactly one of `example`, `source` and `bundle`")
        return self


class Launch(Terms, Labels, Overrides):
    """A command to run with a project's code. With `recipe` or `repeat`, both may be left out."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"command": "python -V"}]})

    command: Words = Field([], description="A list, or one text. It is not run by a shell.")
    bundle: BundleRef | None = None
    recipe: RunId | None = Field(None, description="A checkup of a script, for its command.")
    repeat: RunId | None = Field(None, description="An earlier launch, to run again as it was.")
    gpus: int = Field(1, ge=1, le=256, description="The slots to take together, on one machine.")
    stop_on_divergence: bool = Field(False, description="Cancel it if its loss stays diverged.")

    @model_validator(mode="after")
    def _has_a_command(self) -> Self:
        if not (self.command or self.recipe or self.repeat):
            raise ValueError("give a `command`, or the `recipe` of a checkup")
        return self


class Grid(Request):
    """Runs that differ only in some params. They share a group, which is made if none is given."""

    run: Submission
    cells: list[Settings] = Field(
        min_length=1, max_length=limits.GRID_RUNS, description="Each run's own params."
    )
