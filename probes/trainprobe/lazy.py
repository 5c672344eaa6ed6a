"""Names of a package that load on first use, so that a program pays only for what it needs."""

import importlib
from collections.abc import Callable, Mapping


def load_on_first_use(package: str, names: Mapping[str, str]) -> Callable[[str], object]:
    """A package's `__getattr__`. `names` has, for each module, the names that come from it."""
    homes = {name: module for module, each in names.items() for name in each.split()}

    def load(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(importlib.import_module(homes[name], package), name)

    return load
