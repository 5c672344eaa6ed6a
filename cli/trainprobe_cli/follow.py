"""Follows a run on the server until it ends, and prints its result."""

import sys

import typer

from trainprobe.reporting.events import Progress
from trainprobe_cli import output
from trainprobe_cli.progress import show_progress
from trainprobe_cli.tables import print_runs
from trainprobe_client import Client
from trainprobe_common.schemas import Console, Run, RunPage, StateChanged


def follow_or_detach(client: Client, run: Run, *, detach: bool, as_json: bool) -> None:
    output.log(f"Run {run.id}: {client.link(run.id)}")
    if detach:
        print(run.model_dump_json() if as_json else run.id)
    else:
        follow(client, run.id, as_json=as_json)


def follow_group(client: Client, runs: list[Run], *, as_json: bool) -> None:
    """Wait for a grid's runs, and list their results. Exit with 1 unless all succeeded."""
    ended = []
    with show_progress("Waiting for a worker") as on_event:
        for run in runs:
            ended.append(client.wait(run.id))
            output.log(f"Run {run.id}, {len(ended)} of {len(runs)}: {ended[-1].state}.", "dim")
            on_event(Progress(done=len(ended), total=len(runs), label="Running the grid"))
    if as_json:
        print(f"[{','.join(client.report(run.id).model_dump_json() for run in ended)}]")
    else:
        print_runs(RunPage(runs=ended, total=len(ended)))
    raise typer.Exit(any(run.state != "succeeded" for run in ended))


def follow(client: Client, run_id: str, *, as_json: bool) -> None:
    """Show progress and output, then the report. Exit with 1 unless the run succeeded."""
    try:
        _stream_output(client, run_id)
    except KeyboardInterrupt:
        output.log(f"The run is still going. To stop it: trainprobe cancel {run_id}")
        raise typer.Exit(130) from None
    run = client.get(run_id)
    show_result(client, run, as_json=as_json)
    if run.state != "succeeded" and not run.failure:
        output.fail(f"The run was {run.state}, so its report is partial.")
    if run.state != "succeeded":
        raise typer.Exit(1)


def show_result(client: Client, run: Run, *, as_json: bool) -> None:
    """Print the report. A run may have millions of points, so its JSON is streamed."""
    if as_json:
        client.write_report(run.id, sys.stdout.buffer)
        print()
    else:
        output.show_report(client.report(run.id, series=False), as_json=False)
    if run.failure:
        output.show_failure(run.failure)


def _stream_output(client: Client, run_id: str) -> None:
    waiting = client.get(run_id).waiting
    if waiting and (waiting.place > 1 or "about to" not in waiting.reason):
        output.log(f"It is number {waiting.place} in the queue. {waiting.reason}")
    line = ""  # the console's last line, until its newline arrives
    with show_progress("Waiting for a worker") as on_event:
        for event in client.stream(run_id):
            on_event(event)
            if isinstance(event, Console):
                *lines, line = (line + event.text).split("\n")
                if lines:
                    output.log("\n".join(map(_final_text, lines)), "dim")
            elif isinstance(event, StateChanged) and event.state == "running":
                on_event(Progress(done=0, total=1, label="Starting"))
            elif isinstance(event, StateChanged) and event.state == "queued" and event.reason:
                output.log(f"The run is queued again. {event.reason}")
    if line:
        output.log(_final_text(line), "dim")


def _final_text(line: str) -> str:
    """Return the text after the last carriage return, with which a progress bar redraws."""
    return line.rstrip("\r").rpartition("\r")[2]
