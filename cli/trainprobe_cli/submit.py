"""`trainprobe submit`: upload the code, queue the probe, and follow it."""

from typing import Annotated

import typer

from trainprobe.options import Probe
from trainprobe.words import counted
from trainprobe_cli import output
from trainprobe_cli.common import Params
from trainprobe_cli.dry_run import list_upload
from trainprobe_cli.follow import follow_group, follow_or_detach
from trainprobe_cli.job_flags import JobFlags, with_job_flags
from trainprobe_cli.probe_flags import Seed, UseCache, WorkloadArgument
from trainprobe_cli.script_flags import (
    IsModule,
    LrFlag,
    RunSteps,
    ScriptArguments,
    default_run_name,
    parse_target,
)
from trainprobe_client import Client
from trainprobe_common.params import parse_grid, parse_params
from trainprobe_common.schemas import RunPage


@with_job_flags
def submit(
    probe: Probe,
    workload: WorkloadArgument,
    args: ScriptArguments = None,
    param: Params = None,
    grid: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=A,B", help="Submit one run for each of these values of a param."
        ),
    ] = None,
    seed: Seed = 0,
    *,
    job: JobFlags,
    cache: UseCache = True,
    module: IsModule = False,
    lr_flag: LrFlag = None,
    run_steps: RunSteps = None,
) -> None:
    fields = job.request_fields | {"seed": seed, "cache": cache}
    params, cells = parse_params(param), parse_grid(grid or [])
    target = parse_target(workload, args, module=module, lr_flag=lr_flag, steps=run_steps)
    if job.dry_run:
        list_upload(target)
        return
    with Client() as client:
        code = client.upload(target, output.log)
        if not grid:
            run = client.submit(code, probe, params=params, **fields)
            follow_or_detach(client, run, detach=job.detach, as_json=job.as_json)
            return
        fields["name"] = job.name or default_run_name(target)
        runs = client.submit_grid(code, probe, cells, params=params, **fields)
        group = runs[0].group
        server = client.link("").removesuffix("/runs/")
        output.log(f"{counted(len(runs), 'run')}: {server}/compare?group={group}")
        output.log(f"To stop them all: trainprobe cancel --group {group}", "dim")
        if not job.detach:
            follow_group(client, runs, as_json=job.as_json)
        else:
            page = RunPage(runs=runs, total=len(runs))
            print(page.model_dump_json() if job.as_json else "\n".join(run.id for run in runs))
