"""Wraps other libraries' functions, either now or when they are imported."""

import sys
from collections import defaultdict
from collections.abc import Callable
from functools import reduce, update_wrapper
from types import BuiltinFunctionType, ModuleType
from typing import Any

#: Takes the original function, and then the call's own arguments.
Wrapper = Callable[..., Any]

_import_actions: defaultdict[str, list[Callable[[ModuleType], object]]] = defaultdict(list)


def wrap(name: str, wrapper: Wrapper) -> None:
    """Wrap `module:Class.function`, if its module is ever imported and has it."""
    module, _, path = name.partition(":")
    *owners, last = path.split(".")

    def wrap_in(imported: Any) -> None:
        owner = reduce(lambda holder, part: getattr(holder, part, None), owners, imported)
        if hasattr(owner, last):
            wrap_attribute(owner, last, wrapper)

    on_import(module, wrap_in)


def wrap_attribute(owner: Any, name: str, wrapper: Wrapper) -> None:
    """Replace `owner.name` with a function that calls `wrapper(original, *args, **kwargs)`."""
    original = getattr(owner, name)

    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    is_builtin = isinstance(original, BuiltinFunctionType | _WrappedBuiltin)
    stand_in = _WrappedBuiltin(original, wrapper) if is_builtin else wrapped
    setattr(owner, name, update_wrapper(stand_in, original, updated=()))


def on_import(module: str, action: Callable[[ModuleType], object]) -> None:
    """Call `action` with the module once it has been imported, which may be now."""
    spec = getattr(sys.modules.get(module), "__spec__", None)
    # A module that is still being imported has not defined its names yet.
    if module in sys.modules and not getattr(spec, "_initializing", False):
        action(sys.modules[module])
        return
    if not _import_actions:  # every import passes through this function, whichever loader it has
        wrap("importlib._bootstrap:_load_unlocked", _load)
    _import_actions[module].append(action)


def _load(load: Callable[[Any], ModuleType], spec: Any) -> ModuleType:
    module = load(spec)
    actions = _import_actions.get(spec.name, [])
    while actions:
        actions.pop(0)(module)
    return module


class _WrappedBuiltin:
    """A wrapper that still behaves like a built-in function.

    It does not become a bound method when a class holds it. It also equals the original, which
    `shutil` looks for in sets such as `os.supports_dir_fd`.
    """

    def __init__(self, original: Callable[..., Any], wrapper: Wrapper) -> None:
        self._original, self._wrapper = original, wrapper

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._wrapper(self._original, *args, **kwargs)

    def __eq__(self, other: object) -> bool:
        return other is self or self._original == other

    def __hash__(self) -> int:
        return hash(self._original)

    def __reduce__(self) -> str:
        return str(self._original.__name__)
