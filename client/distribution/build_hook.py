"""Collect the files of the `trainprobe-client` distribution from the checkout.

They go into a private folder, so that the client shares no file with the full `trainprobe`
distribution. Otherwise pip would let each overwrite the other's files, and delete them on
uninstall.
"""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.core import load_toml

_PACKAGES = ("client/trainprobe_client", "common/trainprobe_common", "probes/trainprobe")


class CollectFiles(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        if (root / "PKG-INFO").exists():  # a source distribution has them already
            return
        excluded = ("trainprobe.examples.data.", *_forbidden_modules(root.parent))
        files = build_data["force_include"]
        files[str(root / "distribution/loader.py")] = "trainprobe_client.py"
        for package in (root.parent / name for name in _PACKAGES):
            for file in package.rglob("*"):
                path = file.relative_to(package.parent)
                dotted = ".".join(path.parts)
                if file.is_file() and file.suffix != ".pyc" and not dotted.startswith(excluded):
                    files[str(file)] = f"trainprobe_client.libs/{path.as_posix()}"


def _forbidden_modules(checkout: Path) -> list[str]:
    """Return the modules to leave out: import-linter proves that the client never imports them."""
    contracts = load_toml(str(checkout / "pyproject.toml"))["tool"]["importlinter"]["contracts"]
    [contract] = (each for each in contracts if each.get("id") == "client")
    return [f"{module}." for module in contract["forbidden_modules"]]
