"""The job process turns into the command, which so inherits its user, console and guard."""

import os
import signal
import sys
from pathlib import Path

from trainprobe.failure import Failure
from trainprobe_worker.messages import CommandSpec


def become(spec: CommandSpec) -> Failure:
    """Returns only if the command cannot be started."""
    variables = os.environ | {"PYTHONUNBUFFERED": "1"} | spec.variables

    def put_first(name: str, folder: Path) -> None:
        variables[name] = os.pathsep.join(filter(None, [str(folder), variables.get(name)]))

    put_first("PATH", Path(sys.executable).parent)
    if spec.watch:
        put_first("PYTHONPATH", Path(__file__).with_name("watch_hook"))
    program, *arguments = spec.words
    program = sys.executable if program in ("python", "python3") else program
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):  # by Python, and a program would inherit that
        signal.signal(ignored, signal.SIG_DFL)
    try:
        os.chdir(spec.cwd)
        if "/" in program and not os.access(program, os.X_OK):
            Path(program).chmod(0o755)  # an upload keeps no modes
        os.execvpe(program, [program, *arguments], variables)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        return Failure(
            cause=f"`{program}` cannot be started on this worker: {reason}. Begin with a program, "
            "as in `python train.py`. For pipes or variables, launch `sh -c '...'`."
        )
