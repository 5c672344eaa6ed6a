"""What the tests share."""

import os
import shutil
import socket
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]


def need(found, reason):
    """A user without some program skips its tests. CI must have them all."""
    if not found:
        import pytest  # `make test-gpu` runs without it

        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return found


def need_program(*names):
    found = next(filter(None, map(shutil.which, names)), None)
    return need(found, f"needs {names[0]} on the PATH")


def eventually(check, timeout=60):
    """The first true result of `check`. The time-out only keeps a failure from hanging."""
    deadline, pause = time.monotonic() + timeout, 0.02
    while not (result := check()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(pause := min(1.5 * pause, 0.3))  # asking often slows what is waited for
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def write_tree(root, files):
    for name, content in files.items():
        file = root / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return root
