"""What a job runs, on which terms, and under which labels."""

from pydantic import Field

from trainprobe.examples import EXAMPLES
from trainprobe.workloads.script import MOST_STEPS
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


class Git(Request):
    commit: Name | None = Field(description="`null` before a repository's first commit.")
    dirty: bool


class Origin(Request):
    """Where the code lay, so that a worker on that machine can find what was left out."""

    machine: Name
    root: PathText
    cwd: PathText


class BundleRef(Request):
    digest: Digest = Field(description="The SHA-256 of a zip file that was put to /bundles.")
    file: PathText = Field(description="The workload file's path in the bundle, if it has one.")
    git: Git | None = None
    origin: Origin | None = None


class ScriptCall(Request):
    """How to start a file that is an ordinary training script."""

    path: PathText | None = Field(
        None, description="What the advised command calls the file, or a name for `python -m`."
    )
    args: Words = Field(
        [], description="The script's arguments: a list, or one text as a shell reads it."
    )
    lr_flag: Name | None = Field(None, description="The flag that sets its rate, if not found.")
    steps: int | None = Field(
        None, ge=1, le=MOST_STEPS, description="The real run's steps, if not found."
    )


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
