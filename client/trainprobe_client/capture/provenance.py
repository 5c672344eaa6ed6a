"""Describe where and how this process runs."""

import platform
import shlex
import socket
import sys
from pathlib import Path
from typing import Any

from trainprobe import __version__
from trainprobe.redaction import MASKED, redact_arguments, secrets_in
from trainprobe.reporting.wire import storable
from trainprobe.workloads.code_digest import code_digest
from trainprobe.workloads.project import project_root
from trainprobe_client.bundle import git_state

_LIBRARIES = ("torch", "numpy", "lightning", "transformers")


def provenance(secrets: set[str] | None = None) -> dict[str, Any]:
    """Return the host, command, versions and git commit. Add secret flags' values to `secrets`."""
    arguments = redact_arguments(sys.orig_argv)
    if secrets is not None:
        secrets |= secrets_in(sys.orig_argv)
    # Leave masked arguments unquoted, since the mask is not part of the real command.
    command = " ".join(each if MASKED in each else shlex.quote(each) for each in arguments)
    facts = {
        "host": socket.gethostname(),
        "command": storable(command[:5000]),
        "python": platform.python_version(),
        "trainprobe": __version__,
    }
    for name in _LIBRARIES:
        if version := getattr(sys.modules.get(name), "__version__", None):
            facts[name] = str(version)
    script = Path(sys.argv[0]) if sys.argv else Path()
    if script.suffix == ".py":
        return facts | code_state(script.absolute().parent)
    git = git_state(Path.cwd())  # a notebook's code is in no file, so it gets no digest
    return facts | (git.model_dump() if git else {})


def code_state(folder: Path) -> dict[str, Any]:
    """Return the git commit and the code's digest, for the project that contains the folder."""
    git, digest = git_state(folder), code_digest(project_root(folder.resolve() / "any"))
    return (git.model_dump() if git else {}) | ({"code_digest": digest} if digest else {})
