"""Lazy exports, so that importing a package loads only the modules that a program uses."""

import importlib
from collections.abc import Callable, Mapping


def load_on_first_use(package: str, names: Mapping[str, str]) -> Callable[[str], object]:
    """Return a `__getattr__` for a package.

    `names` maps each module to the names that it provides, separated by spaces.
    """
    homes = {name: module for module, each in names.items() for name in each.split()}

    def load(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(importlib.import_module(homes[name], package), name)

    return load
