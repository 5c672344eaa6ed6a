"""`trainprobe run`: a probe in this process."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Annotated

import typer

import trainprobe as tp
from trainprobe.events import AnyEvent
from trainprobe.failure import explain
from trainprobe.options import Probe
from trainprobe.terminal import progress_bar
from trainprobe_cli import output
from trainprobe_cli.common import AsJson
from trainprobe_cli.flags import Params, Seed, UseCache, WorkloadArgument, parse_params

Device = Annotated[str, typer.Option(metavar="NAME", help="auto, cpu, mps, cuda or cuda:N.")]


def run(
    probe: Probe,
    workload: WorkloadArgument,
    param: Params = None,
    seed: Seed = 0,
    device: Device = "auto",
    cache: UseCache = True,
    as_json: AsJson = False,
) -> None:
    params = parse_params(param)
    report, status = tp.Report(), 0
    sys.argv[1:] = []  # the user's file may parse them
    try:
        with (
            _printing_to_stderr() if as_json else nullcontext(),
            progress_bar(output.err, "Loading") as follow,
        ):

            def on_event(event: AnyEvent) -> None:
                report.add(event)
                follow(event)

            tp.run(
                workload,
                probe,
                seed=seed,
                params=params,
                device=device,
                cache=cache,
                on_event=on_event,
            )
    except KeyboardInterrupt:
        output.say("Interrupted. The report is partial.")
        status = 130
    except (Exception, SystemExit) as error:
        output.show_failure(explain(error))
        status = 1
    output.show_report(report, as_json=as_json)
    raise typer.Exit(status)


@contextmanager
def _printing_to_stderr() -> Iterator[None]:
    """At the level of file descriptors, so that C code and subprocesses are caught too."""
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
