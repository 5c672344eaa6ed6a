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
    RequestBody,
    RunId,
    Settings,
    Words,
    accepts_text,
)
from trainprobe_common.schemas.jobs import BundleRef, Code, Labels, Resources, ScriptCall
from trainprobe_common.schemas.overrides import Overrides


class Submission(Code, Resources, Labels):
    """A probe, and one of `example`, `source` or `bundle` to run it on."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"probe": {"kind": "lr-range"}, "example": "fashion"}]}
    )

    source: str | None = Field(
        None, max_length=limits.SOURCE_CHARACTERS, description="The source code of a workload file."
    )
    file_name: Name | None = Field(
        None, description="The file name for `source`, such as train.py."
    )
    probe: AnyProbe
    params: Annotated[Settings, accepts_text(parse_text, dict[str, JsonValue])] = Field(
        {},
        description="Keyword arguments for the factory: an object, or a string such as `a=8 "
        "b=tanh`.",
    )
    seed: int = Field(0, ge=0, le=MAX_SEED)

    @field_validator("example")
    @classmethod
    def _check_example(cls, example: str | None) -> str | None:
        if example is not None and example not in EXAMPLES:
            raise ValueError(f"there is no example of that name. {suggest(example, EXAMPLES)}")
        return example

    @field_validator("factory")
    @classmethod
    def _check_factory(cls, factory: str) -> str:
        if not factory.isidentifier():
            raise ValueError("it should be the name of a function, such as `workload`")
        return factory

    @field_validator("script")
    @classmethod
    def _check_script(cls, script: ScriptCall | None, info: ValidationInfo) -> ScriptCall | None:
        if script and info.data.get("example"):
            raise ValueError("an example is not a script. Give its settings as params")
        if script and info.data.get("factory", DEFAULT_FACTORY) != DEFAULT_FACTORY:
            raise ValueError("this is for a script, which has no factory. Leave out one of the two")
        return script

    @field_validator("params")
    @classmethod
    def _check_params(cls, params: Settings, info: ValidationInfo) -> Settings:
        if params and info.data.get("script"):
            raise ValueError("a script takes no params. Give these among the script's arguments")
        return params

    @model_validator(mode="after")
    def _check_code(self) -> Self:
        if sum(code is not None for code in (self.example, self.source, self.bundle)) != 1:
            raise ValueError("give exactly one of `example`, `source` and `bundle`")
        return self


class Launch(Resources, Labels, Overrides):
    """A command to run, and a project's code. `recipe` or `repeat` can supply both."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"command": "python -V"}]})

    command: Words = Field([], description="A list or a string. It is not run by a shell.")
    bundle: BundleRef | None = None
    recipe: RunId | None = Field(
        None, description="The id of a checkup or study whose advised command to run."
    )
    repeat: RunId | None = Field(None, description="The id of an earlier launch to run again.")
    gpus: int = Field(1, ge=1, le=256, description="How many slots of one machine to take.")
    stop_on_divergence: bool = Field(
        False, description="Cancel the run if its loss diverges and does not recover."
    )

    @model_validator(mode="after")
    def _check_command(self) -> Self:
        if not (self.command or self.recipe or self.repeat):
            raise ValueError("give a `command`, or the `recipe` of a checkup")
        return self


class Grid(RequestBody):
    """Runs that differ only in some params. They share a group, by default a new one."""

    run: Submission
    cells: list[Settings] = Field(
        min_length=1,
        max_length=limits.GRID_RUNS,
        description="The params that differ, for each run.",
    )
