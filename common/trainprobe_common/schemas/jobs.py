"""A job's code, resources and labels."""

from typing import Annotated, Literal

from pydantic import Field, ValidationInfo, field_validator
from typing_extensions import Self

from trainprobe.errors import OptionError
from trainprobe.examples import EXAMPLES
from trainprobe.workloads.script import MAX_STEPS, Script
from trainprobe.workloads.targets import DEFAULT_FACTORY
from trainprobe_common.schemas.fields import (
    DeviceKind,
    Digest,
    Name,
    PathText,
    Priority,
    RequestBody,
    RunId,
    Tags,
    Words,
)

#: The variables that decide which Python a shell starts, and what that can import.
ShellVariable = Literal[
    "PATH", "VIRTUAL_ENV", "CONDA_PREFIX", "PYENV_VERSION", "PYTHONPATH", "LD_LIBRARY_PATH"
]


class Git(RequestBody):
    commit: Name | None = Field(description="`null` before a repository's first commit.")
    dirty: bool


class Origin(RequestBody):
    """Where the code was uploaded from. A worker on that machine finds the omitted files there."""

    machine: Name
    root: PathText
    cwd: PathText
    shell: dict[ShellVariable, Annotated[str, Field(pattern=r"^[^\x00]*$", max_length=50_000)]] = (
        Field(
            {}, description="The shell's variables, with which that worker finds the same Python."
        )
    )


class BundleRef(RequestBody):
    digest: Digest = Field(description="The SHA-256 of a zip file that was uploaded to /bundles.")
    file: PathText = Field(description="The workload file's path in the bundle, if it has one.")
    git: Git | None = None
    code_digest: Digest | None = Field(
        None,
        description="A digest of the source and config files, which tells runs of the same code.",
        exclude_if=lambda digest: not digest,
    )
    origin: Origin | None = None
    edits: dict[PathText, dict[PathText, PathText]] = Field(
        {},
        description="Values to set in the job's copies of YAML or JSON files, by file and "
        "then by key.",
        exclude_if=lambda edits: not edits,
    )


class ScriptCall(RequestBody):
    """How to start a training script: with `args`, or with a full `command`."""

    path: PathText | None = Field(
        None, description="The script's path in the advised command, or a module for `python -m`."
    )
    args: Words = Field(
        [],
        description="The script's arguments: a list, or a string that is split as a shell would.",
    )
    command: Words | None = Field(
        None,
        description="Such as `torchrun --nproc-per-node 2 train.py`. It is not run by a shell.",
        exclude_if=lambda command: command is None,
    )
    lr_flag: Name | None = Field(
        None, description="The flag that sets the learning rate, if it is not detected."
    )
    steps: int | None = Field(
        None,
        ge=1,
        le=MAX_STEPS,
        description="The real run's optimizer steps, if they are not detected.",
    )

    @field_validator("command")
    @classmethod
    def _check_command(cls, command: list[str] | None, info: ValidationInfo) -> list[str] | None:
        if command and info.data.get("args"):
            raise ValueError("it has the script's arguments in it, so leave those out")
        try:
            return None if command is None else list(Script.from_command(command).words)
        except OptionError as error:
            raise ValueError(str(error).removesuffix(".")) from None

    @property
    def words(self) -> list[str]:
        """The command or the arguments as the user gave them. They may contain a secret."""
        return self.command or self.args

    def with_words(self, words: list[str]) -> Self:
        return self.model_copy(update={"command" if self.command else "args": words})


class Code(RequestBody):
    """What a job runs."""

    example: str | None = Field(None, description=f"One of: {', '.join(EXAMPLES)}.")
    bundle: BundleRef | None = None
    factory: Name = Field(DEFAULT_FACTORY, description="The function that returns the workload.")
    script: ScriptCall | None = Field(None, description="For a script, which needs no factory.")


class Resources(RequestBody):
    """Where a job may run, its limits, and its priority."""

    queue: Name = Field("default", description="Only workers that serve this queue take the job.")
    device: DeviceKind | None = None
    gpus: int = Field(
        1,
        ge=1,
        le=256,
        description="How many slots of one machine the job, or each trial, takes.",
        exclude_if=lambda gpus: gpus == 1,
    )
    min_gpu_memory: float | None = Field(None, gt=0, description="In GB.")
    time_limit: float | None = Field(None, gt=0, description="Seconds after which the job fails.")
    memory_limit: float | None = Field(
        None, gt=0, description="GB of host memory above which the job fails."
    )
    priority: Priority = 0
    cache: bool = Field(True, description="Whether the worker may read and write its cache.")


class Labels(RequestBody):
    name: Name | None = None
    project: Name | None = None
    group: Name | None = Field(None, description="Groups runs to compare, such as those of a grid.")
    tags: Tags = []
    parent: RunId | None = Field(
        None, description="The run that this one is part of, or came from."
    )
