"""Starting a command, to learn what its real run would be."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from trainprobe.commands.process import start_command
from trainprobe.errors import WorkloadError
from trainprobe.loop.real_run import DryRunError
from trainprobe.workloads.script import Script

if TYPE_CHECKING:
    from trainprobe.loop.inspection import Inspection


@contextmanager
def inspect_command(script: Script, seed: int, *, quiet: bool) -> Iterator["Inspection"]:
    """Start the command, and yield its `Inspection` once the dry run has ended.

    The cached outputs of a quick dry run may themselves make the script raise. So an exception
    counts only if a thorough dry run raises too.
    """
    with ExitStack() as stack:
        try:
            inspection = stack.enter_context(
                start_command(script, seed, "quick", quiet=quiet)
            ).root()
        except DryRunError:
            stack.close()
            try:
                inspection = stack.enter_context(
                    start_command(script, seed, "thorough", quiet=True)
                ).root()
            except DryRunError as error:
                step, cause = error.args
                raise WorkloadError(
                    f"After step {step:,}, {script.name} raised {cause}. The real run would end "
                    "there too, so fix that first."
                ) from cause
        yield inspection
