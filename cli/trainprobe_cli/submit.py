"""`trainprobe submit`: upload the code, queue the probe, and follow it."""

from typing import Annotated

import typer

from trainprobe.options import Probe
from trainprobe.words import counted
from trainprobe_cli import output
from trainprobe_cli.common import Params
from trainprobe_cli.dry_run import list_upload
from trainprobe_cli.flags import Seed, UseCache, WorkloadArgument
from trainprobe_cli.follow import announce, follow_group
from trainprobe_cli.job_flags import JobFlags, with_job_flags
from trainprobe_cli.script_flags import (
    IsModule,
    LrFlag,
    RunSteps,
    ScriptArguments,
    name_of,
    target_of,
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
        list[str] | None, typer.Option(metavar="NAME=A,B", help="A run for each value of a param.")
    ] = None,
    seed: Seed = 0,
    *,
    job: JobFlags,
    cache: UseCache = True,
    module: IsModule = False,
    lr_flag: LrFlag = None,
    run_steps: RunSteps = None,
) -> None:
    details = job.details | {"seed": seed, "cache": cache}
    params, cells = parse_params(param), parse_grid(grid or [])
    target = target_of(workload, args, module=module, lr_flag=lr_flag, steps=run_steps)
    if job.dry_run:
        list_upload(target)
        return
    with Client() as client:
        code = client.upload(target, output.say)
        if not grid:
            run = client.submit(code, probe, params=params, **details)
            announce(client, run, detach=job.detach, as_json=job.as_json)
            return
        details["name"] = job.name or name_of(target)
        runs = client.submit_grid(code, probe, cells, params=params, **details)
        group = runs[0].group
        server = client.link("").removesuffix("/runs/")
        output.say(f"{counted(len(runs), 'run')}: {server}/compare?group={group}")
        output.say(f"To stop them all: trainprobe cancel --group {group}", "dim")
        if not job.detach:
            follow_group(client, runs, as_json=job.as_json)
        else:
            page = RunPage(runs=runs, total=len(runs))
            print(page.model_dump_json() if job.as_json else "\n".join(run.id for run in runs))
