"""Starting a command, to learn what its real run would be."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from trainprobe.commands.process import started
from trainprobe.errors import WorkloadError
from trainprobe.loop.real_run import RaisedInLoop
from trainprobe.workloads.script import Script

if TYPE_CHECKING:
    from trainprobe.loop.inspection import Inspection


@contextmanager
def inspected(script: Script, seed: int, *, quiet: bool) -> Iterator["Inspection"]:
    """An exception in a quick dry run may come of its cached outputs, so it is tried again."""
    with ExitStack() as stack:
        try:
            found = stack.enter_context(started(script, seed, "quick", quiet=quiet)).root()
        except RaisedInLoop:
            stack.close()
            try:
                found = stack.enter_context(started(script, seed, "thorough", quiet=True)).root()
            except RaisedInLoop as error:
                step, cause = error.args
                raise WorkloadError(
                    f"After step {step:,}, {script.name} raised {cause}. The real run would end "
                    "there too, so fix that first."
                ) from cause
        yield found
