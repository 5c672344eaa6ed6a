"""`trainprobe run`: run a probe in this process."""

import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

import trainprobe as tp
from trainprobe.failure import explain
from trainprobe.options import Probe
from trainprobe.reporting.events import AnyEvent
from trainprobe.workloads.code_digest import code_digest
from trainprobe.workloads.finished_run import FinishedRun
from trainprobe.workloads.script import as_script
from trainprobe_cli import output
from trainprobe_cli.common import AsJson, Device, Params, Project, RunName, call_api, connect
from trainprobe_cli.probe_flags import Seed, UseCache, WorkloadArgument
from trainprobe_cli.progress import show_progress
from trainprobe_cli.script_flags import (
    IsModule,
    LrFlag,
    RunSteps,
    ScriptArguments,
    default_run_name,
    parse_target,
)
from trainprobe_common.errors import ClientError
from trainprobe_common.params import parse_params
from trainprobe_common.stored_files import parse_file_reference


def run(
    probe: Probe,
    workload: WorkloadArgument,
    args: ScriptArguments = None,
    param: Params = None,
    seed: Seed = 0,
    device: Device = "auto",
    cache: UseCache = True,
    save: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also save the report, as .html or .json.")
    ] = None,
    publish: Annotated[
        bool, typer.Option("--publish", help="Upload the report to the server.")
    ] = False,
    name: RunName = None,
    project: Project = None,
    as_json: AsJson = False,
    module: IsModule = False,
    lr_flag: LrFlag = None,
    run_steps: RunSteps = None,
) -> None:
    # Check --publish and --save now, so that a mistake does not waste a whole probe.
    client = connect() if publish else None
    if save and not (save.suffix.lower() in (".html", ".json") and save.parent.is_dir()):
        raise tp.OptionError(f"--save {save} must end in .html or .json, in a folder that exists.")
    params = parse_params(param)
    target = parse_target(workload, args, module=module, lr_flag=lr_flag, steps=run_steps)
    report, status = tp.Report(), 0
    sys.argv[1:] = []  # the user's file may call parse_args, and must not see our arguments
    try:
        if isinstance(probe, tp.Checkup | tp.LrSearch) and (script := as_script(target)):
            target = replace(script, finished_runs=_finished_runs(script, project))
        with (
            _printing_to_stderr() if as_json else nullcontext(),
            show_progress("Loading") as on_progress,
            _with_local_checkpoint(probe, on_progress) as probe,
        ):

            def on_event(event: AnyEvent) -> None:
                report.add(event)
                on_progress(event)

            tp.run(
                target,
                probe,
                seed=seed,
                params=params,
                device=device,
                cache=cache,
                on_event=on_event,
            )
    except KeyboardInterrupt:
        again = " Run it again to resume from the finished trials." if cache else ""
        output.log(f"Interrupted. The report is partial.{again}")
        status = 130
    except (Exception, SystemExit) as error:
        output.show_failure(explain(error))
        status = 1
    output.show_report(report, as_json=as_json)
    if save and report.options:
        report.save(save)
    if client and not status:
        published = client.publish(report, name=name or default_run_name(target), project=project)
        output.log(f"Published as {client.link(published.id)}")
    raise typer.Exit(status)


def _finished_runs(script: tp.Script, project: str | None) -> list[FinishedRun]:
    """Fetch the script's earlier runs. `run` needs no server, so with none the list is empty."""
    if not (digest := code_digest(script.project())):
        return []
    query = {"script": str(script.path), "project": project, "code_digest": digest}
    try:
        found = call_api("GET", "/finished-runs", params={k: v for k, v in query.items() if v})
    except ClientError:
        return []
    return [FinishedRun(**each) for each in found]


@contextmanager
def _with_local_checkpoint(
    probe: Probe, on_progress: Callable[[AnyEvent], None]
) -> Iterator[Probe]:
    """If the checkpoint is a run's stored file, download it to a temporary folder."""
    if not (stored := parse_file_reference(probe.checkpoint)):
        yield probe
        return
    with tempfile.TemporaryDirectory() as folder, connect() as client:
        file = client.download(*stored, folder, on_progress=on_progress)
        yield probe.model_copy(update={"checkpoint": str(file)})


@contextmanager
def _printing_to_stderr() -> Iterator[None]:
    """Redirect stdout to stderr by file descriptor, so that C code and subprocesses follow."""
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
