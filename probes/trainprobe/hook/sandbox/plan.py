"""How a command's view of the disk is built. It reaches each process in a variable."""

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


class Plan(NamedTuple):
    #: What the command writes at a protected `/a/b` lands at `tree + "/a/b"`.
    tree: str
    protected: list[str]
    #: Folders inside the protected ones that stay real.
    real: list[str]
    #: Where the command starts.
    cwd: str
    #: With none, the tree is a mirror.
    overlays: list[Overlay]
    #: Whether the kernel must refuse writes to the protected folders, which a mirror links to.
    locked: bool
    #: For a probe, which must leave no trace: a real folder that its processes share with us.
    shared: str = ""

    @property
    def loaded(self) -> str:
        """A file that exists once the script has loaded its data."""
        return f"{self.shared}/loaded"

    def protects(self, path: str) -> bool:
        return is_inside(path, self.protected) and not is_inside(path, self.real)

    def to_json(self) -> str:
        return json.dumps(self._asdict())

    @classmethod
    def from_json(cls, text: str) -> "Plan":
        fields = json.loads(text)
        return cls(**fields | {"overlays": [Overlay(*each) for each in fields["overlays"]]})

    @classmethod
    def from_environment(cls) -> "Plan | None":
        return cls.from_json(os.environ[VARIABLE]) if os.environ.get(VARIABLE) else None


def is_inside(path: str, folders: Iterable[str]) -> bool:
    """
    >>> is_inside("/a/b", ["/a"]), is_inside("/a", ["/a"]), is_inside("/ab", ["/a"])
    (True, True, False)
    """
    return any(f"{path}/".startswith(f"{folder.rstrip('/')}/") for folder in folders)
