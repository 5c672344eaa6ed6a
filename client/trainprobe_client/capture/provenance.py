"""Where and how this process runs."""

import platform
import shlex
import socket
import sys
from pathlib import Path
from typing import Any

from trainprobe import __version__
from trainprobe.redaction import MASKED, redact_arguments, secrets_in
from trainprobe.reporting.wire import storable
from trainprobe_client.bundle import git_state

_LIBRARIES = ("torch", "numpy", "lightning", "transformers")


def provenance(secrets: set[str] | None = None) -> dict[str, Any]:
    """The values of the command's secret flags are added to `secrets`."""
    arguments = redact_arguments(sys.orig_argv)
    if secrets is not None:
        secrets |= secrets_in(sys.orig_argv)
    # The mask is no part of the command, so it needs no quotes.
    command = " ".join(each if MASKED in each else shlex.quote(each) for each in arguments)
    found = {
        "host": socket.gethostname(),
        "command": storable(command[:5000]),
        "python": platform.python_version(),
        "trainprobe": __version__,
    }
    for name in _LIBRARIES:
        if version := getattr(sys.modules.get(name), "__version__", None):
            found[name] = str(version)
    script = Path(sys.argv[0]) if sys.argv else Path()
    if git := git_state(script.absolute().parent if script.suffix == ".py" else Path.cwd()):
        return found | {"commit": git.commit, "dirty": git.dirty}
    return found
