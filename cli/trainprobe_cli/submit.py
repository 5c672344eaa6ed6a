"""`trainprobe submit`: upload the code, queue the probe, and follow it."""

from typing import Annotated

import typer

from trainprobe.examples import EXAMPLES
from trainprobe.options import Probe
from trainprobe.targets import locate
from trainprobe.terminal import plain
from trainprobe.words import size
from trainprobe_cli import output
from trainprobe_cli.common import AsJson
from trainprobe_cli.flags import Params, Seed, UseCache, WorkloadArgument, parse_params
from trainprobe_cli.follow import follow
from trainprobe_client import Client
from trainprobe_client.bundle import Bundle


def submit(
    probe: Probe,
    workload: WorkloadArgument,
    param: Params = None,
    seed: Seed = 0,
    name: Annotated[str | None, typer.Option(help="The run's name.")] = None,
    project: Annotated[str | None, typer.Option(help="A project to file the run under.")] = None,
    time_limit: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Fail the job after this long.")
    ] = None,
    detach: Annotated[
        bool, typer.Option("--detach", "-d", help="Print the id and return.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List what would be uploaded, and stop.")
    ] = False,
    cache: UseCache = True,
    as_json: AsJson = False,
) -> None:
    params = parse_params(param)
    if dry_run:
        return _list_upload(workload)
    with Client() as client:
        code = client.upload(workload, output.say)
        details = {"name": name, "project": project, "time_limit": time_limit, "cache": cache}
        run = client.submit(code, probe, params=params, seed=seed, **details)
        output.say(f"Run {run.id}: {client.link(run.id)}")
        if not detach:
            return follow(client, run.id, as_json=as_json)
    return print(run.model_dump_json() if as_json else run.id)


def _list_upload(workload: str) -> None:
    if workload in EXAMPLES:
        return output.say(f"`{workload}` is built in, so nothing would be uploaded.")
    bundle = Bundle.around(locate(workload).file)
    for name, length in bundle.sizes.items():
        output.out.print(plain(f"{size(length):>9}  {name}"), soft_wrap=True)
    bundle.check()
    return output.say(f"Would upload {bundle}")
