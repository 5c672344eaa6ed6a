"""Describes a command's view of the disk. Each process reads it from an environment variable."""

import json
import os
from collections.abc import Iterable
from typing import NamedTuple

VARIABLE = "TRAINPROBE_SANDBOX"


class Overlay(NamedTuple):
    target: str
    #: The read-only layers, the topmost first.
    lower: list[str]
    upper: str
    work: str


class SandboxPlan(NamedTuple):
    #: What the command writes at a protected `/a/b` lands at `tree + "/a/b"`.
    tree: str
    protected: list[str]
    #: Folders inside the protected ones where writes still reach the real disk.
    real: list[str]
    #: Where the command starts.
    cwd: str
    #: If there are none, the tree is a mirror.
    overlays: list[Overlay]
    #: Whether the kernel must refuse writes to the protected folders, which a mirror links to.
    locked: bool
    #: Set only for a probe: a real folder that the command's processes share with the probe.
    shared: str = ""

    @property
    def loaded(self) -> str:
        """The path of a marker file, which exists once the script has loaded its data."""
        return f"{self.shared}/loaded"

    def protects(self, path: str) -> bool:
        return is_inside(path, self.protected) and not is_inside(path, self.real)

    def to_json(self) -> str:
        return json.dumps(self._asdict())

    @classmethod
    def from_json(cls, text: str) -> "SandboxPlan":
        fields = json.loads(text)
        return cls(**fields | {"overlays": [Overlay(*each) for each in fields["overlays"]]})

    @classmethod
    def from_environment(cls) -> "SandboxPlan | None":
        return cls.from_json(os.environ[VARIABLE]) if os.environ.get(VARIABLE) else None


def is_inside(path: str, folders: Iterable[str]) -> bool:
    """Return whether `path` is one of `folders`, or lies below one.

    >>> is_inside("/a/b", ["/a"]), is_inside("/a", ["/a"]), is_inside("/ab", ["/a"])
    (True, True, False)
    """
    return any(f"{path}/".startswith(f"{folder.rstrip('/')}/") for folder in folders)
