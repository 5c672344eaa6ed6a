"""The flags of every command that queues a job: `submit`, `launch` and `tune`."""

from dataclasses import dataclass
from typing import Annotated, Any

import typer

from trainprobe_cli.common import AsJson, Detach, Project, RunName, Tags
from trainprobe_cli.flag_groups import drop_unset, with_flags


def _resource(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, rich_help_panel="Resources")


@dataclass(kw_only=True)
class JobFlags:
    name: RunName = None
    project: Project = None
    tag: Tags = None
    queue: Annotated[str | None, _resource("NAME", "Run on a worker of this queue.")] = None
    device: Annotated[str | None, _resource("cuda|mps|cpu", "Run on this kind of device.")] = None
    gpus: Annotated[
        int | None, _resource("N", "GPUs for the job, or for each trial, all on one machine.")
    ] = None
    min_gpu_memory: Annotated[
        float | None, _resource("GB", "Run on a GPU with at least this much memory.")
    ] = None
    time_limit: Annotated[
        float | None, _resource("SECONDS", "Fail the job if it runs for longer than this.")
    ] = None
    memory_limit: Annotated[
        float | None, _resource("GB", "Fail the job if it uses more host memory than this.")
    ] = None
    priority: Annotated[
        int | None, _resource("N", "Among your queued runs, a higher priority starts first.")
    ] = None
    detach: Detach = False
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the files that would be uploaded, and stop.")
    ] = False
    as_json: AsJson = False

    @property
    def request_fields(self) -> dict[str, Any]:
        """The flags as fields of the API request. The server supplies the defaults."""
        fields = drop_unset(vars(self))
        for name in ("tag", "detach", "dry_run", "as_json"):
            fields.pop(name, None)
        return fields | {"tags": self.tag or []}


with_job_flags = with_flags("job", JobFlags)
