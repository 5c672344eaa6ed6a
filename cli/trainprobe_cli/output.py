"""Results go to standard output, and everything else to standard error."""

from rich.console import Console
from rich.text import Text

from trainprobe import Report
from trainprobe.failure import Failure
from trainprobe.reporting.terminal import plain, print_report

out = Console(highlight=False)
err = Console(stderr=True, highlight=False)


def log(message: str, style: str = "") -> None:
    err.print(plain(message, style), soft_wrap=True)


def fail(message: str) -> None:
    err.print(Text("error: ", "bold red") + plain(message), soft_wrap=True)


def show_failure(failure: Failure) -> None:
    if failure.traceback:
        log(failure.traceback.rstrip())
    fail(failure.cause)


def show_report(report: Report, *, as_json: bool) -> None:
    if as_json:
        print(report.model_dump_json())
    else:
        print_report(report, out)
