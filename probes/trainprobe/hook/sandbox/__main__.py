"""Enter the sandbox that the environment describes, and then run the arguments as a command.

With no arguments, the exit status tells whether the sandbox can be entered.
"""

import os
import signal
import sys
from contextlib import suppress

from . import kernel
from .plan import SandboxPlan

plan = SandboxPlan.from_environment()
assert plan
if plan.overlays and not kernel.unshare():
    sys.exit("This system does not let the process create a mount namespace.")
kernel.enter(plan)
if sys.argv[1:]:
    program = sys.argv[1]
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):  # undo Python's ignoring of these
        signal.signal(ignored, signal.SIG_DFL)
    if not os.path.isabs(program) and "/" in program and not os.access(program, os.X_OK):
        with suppress(OSError):  # uploads from Windows or a browser have no mode bits
            os.chmod(program, 0o755)
    try:
        os.execvp(program, sys.argv[1:])
    except OSError as error:
        print(
            f"`{program}` cannot be started: {error.strerror}. Begin with a program, as in "
            "`python train.py`. For pipes or variables, use `sh -c '...'`.",
            file=sys.stderr,
        )
        sys.exit(127)
