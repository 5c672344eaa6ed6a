"""What a job runs, on which terms, and under which labels."""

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
    Request,
    RunId,
    Tags,
    Words,
)

#: The variables that decide which Python a shell starts, and what that can import.
ShellVariable = Literal[
    "PATH", "VIRTUAL_ENV", "CONDA_PREFIX", "PYENV_VERSION", "PYTHONPATH", "LD_LIBRARY_PATH"
]


class Git(Request):
    commit: Name | None = Field(description="`null` before a repository's first commit.")
    dirty: bool


class Origin(Request):
    """Where the code lay, so that a worker on that machine can find what was left out."""

    machine: Name
    root: PathText
    cwd: PathText
    shell: dict[ShellVariable, Annotated[str, Field(pattern=r"^[^\x00]*$", max_length=50_000)]] = (
        Field({}, description="The shell's variables, by which that worker finds its Python.")
    )


class BundleRef(Request):
    digest: Digest = Field(description="The SHA-256 of a zip file that was put to /bundles.")
    file: PathText = Field(description="The workload file's path in the bundle, if it has one.")
    git: Git | None = None
    origin: Origin | None = None
    edits: dict[PathText, dict[PathText, PathText]] = Field(
        {},
        description="By file and key, values to set in the job's copy of a YAML or JSON file.",
        exclude_if=lambda edits: not edits,
    )


class ScriptCall(Request):
    """How to start an ordinary training script: with `args`, or by a whole `command`."""

    path: PathText | None = Field(
        None, description="What the advised command calls the file, or a name for `python -m`."
    )
    args: Words = Field(
        [], description="The script's arguments: a list, or one text as a shell reads it."
    )
    command: Words | None = Field(
        None,
        description="As in `torchrun --nproc-per-node 2 train.py`. No shell runs it.",
        exclude_if=lambda command: command is None,
    )
    lr_flag: Name | None = Field(None, description="The flag that sets its rate, if not found.")
    steps: int | None = Field(
        None, ge=1, le=MAX_STEPS, description="The real run's steps, if not found."
    )

    @field_validator("command")
    @classmethod
    def _can_be_started(cls, command: list[str] | None, info: ValidationInfo) -> list[str] | None:
        if command and info.data.get("args"):
            raise ValueError("it has the script's arguments in it, so leave those out")
        try:
            return None if command is None else list(Script.from_command(command).words)
        except OptionError as error:
            raise ValueError(str(error).removesuffix(".")) from None

    @property
    def words(self) -> list[str]:
        """The words that the user gave, which may hold a secret."""
        return self.command or self.args

    def with_words(self, words: list[str]) -> Self:
        return self.model_copy(update={"command" if self.command else "args": words})


class Code(Request):
    """What a job runs."""

    example: str | None = Field(None, description=f"One of: {', '.join(EXAMPLES)}.")
    bundle: BundleRef | None = None
    factory: Name = Field(DEFAULT_FACTORY, description="The function that returns the workload.")
    script: ScriptCall | None = Field(None, description="For a script, which needs no factory.")


class Terms(Request):
    """Where a job may run, within which limits, and how urgently."""

    queue: Name = Field("default", description="Only workers that serve this queue take it.")
    device: DeviceKind | None = None
    gpus: int = Field(
        1,
        ge=1,
        le=256,
        description="The slots of one machine that it, or each trial, takes.",
        exclude_if=lambda gpus: gpus == 1,
    )
    min_gpu_memory: float | None = Field(None, gt=0, description="In GB.")
    time_limit: float | None = Field(None, gt=0, description="Seconds after which the job fails.")
    memory_limit: float | None = Field(None, gt=0, description="GB of host memory, likewise.")
    priority: Priority = 0
    cache: bool = Field(True, description="Whether the worker may reuse and keep finished work.")


class Labels(Request):
    name: Name | None = None
    project: Name | None = None
    group: Name | None = Field(None, description="Runs to be compared, such as those of a grid.")
    tags: Tags = []
    parent: RunId | None = Field(
        None, description="The run that this one is part of, or came from."
    )
