"""Where and how this process runs."""

import platform
import re
import shlex
import socket
import sys
from pathlib import Path
from typing import Any

from trainprobe import __version__
from trainprobe_client.bundle import git_state

_LIBRARIES = ("torch", "numpy", "lightning", "transformers")
_SECRET_NAME = re.compile(
    r"(?<!pad_)(?<![be]os_)(?<!unk_)token$|secret|passw(or)?d|credential|(^|[-_]|api)key$",
    re.IGNORECASE,
)
_SECRET_FLAG = re.compile(
    r"(\S*(?:token|secret|password|[-_]key)[= ])(\'[^\']*\'|\S+)", re.IGNORECASE
)


def looks_secret(name: str) -> bool:
    """
    >>> [looks_secret(name) for name in ("HF_TOKEN", "api-key", "tokenizer", "pad_token")]
    [True, True, False, False]
    """
    return bool(_SECRET_NAME.search(name))


def provenance() -> dict[str, Any]:
    command = shlex.join(sys.orig_argv).encode(errors="backslashreplace").decode()
    found = {
        "host": socket.gethostname(),
        "command": _SECRET_FLAG.sub(r"\1[masked]", command[:5000]),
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
