"""Where and how this process runs."""

import platform
import shlex
import socket
import sys
from pathlib import Path
from typing import Any

from trainprobe import __version__
from trainprobe.reporting.wire import storable
from trainprobe_client.bundle import git_state
from trainprobe_common.redaction import MASKED, redact_arguments

_LIBRARIES = ("torch", "numpy", "lightning", "transformers")


def provenance(secrets: set[str] | None = None) -> dict[str, Any]:
    """The values of the command's secret flags are added to `secrets`."""
    arguments = redact_arguments(sys.orig_argv)
    for given, shown in zip(sys.orig_argv, arguments, strict=True):
        if secrets is not None and shown.endswith(MASKED):
            secrets.add(given.removeprefix(shown.removesuffix(MASKED)))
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
