"""`trainprobe doctor`: check that this machine can run jobs."""

import typer

from trainprobe_cli.service import Gpus, Python, Url, load_settings, refuse_windows

commands = typer.Typer()
_COLORS = {"ok": "green", "skipped": "dim", "warning": "yellow", "failed": "bold red"}


@commands.command()
def doctor(url: Url = None, gpus: Gpus = None, python: Python = None) -> None:
    """Check that this machine can run jobs: its GPUs, its disks and its server."""
    refuse_windows()
    from trainprobe.reporting.terminal import plain
    from trainprobe.words import counted
    from trainprobe_cli.output import err, out
    from trainprobe_worker.doctor.checks import run_checks
    from trainprobe_worker.settings import WorkerSettings

    settings = load_settings(WorkerSettings, url=url, gpus=gpus, python=python)
    failures = 0
    for subject, state, message in run_checks(settings):
        line = plain(f"{state:9}", _COLORS[state]) + plain(f"{subject:15}{message}")
        out.print(line, soft_wrap=True)
        failures += state == "failed"
    err.print(f"{counted(failures, 'check')} failed." if failures else "No check failed.")
    raise typer.Exit(int(failures > 0))
