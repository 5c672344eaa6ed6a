"""Standing in for other libraries' functions, for a while."""

import inspect
import sys
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial, reduce, update_wrapper
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

#: Takes the original function, and then the call's own arguments.
Replacement = Callable[..., Any]

# A module that is imported meanwhile may keep a stand-in for good. So each looks here for what it
# should do now, and is the original when there is nothing.
_replacements: dict[tuple[int, str], Replacement] = {}


class Patches(ExitStack):
    """All are undone on closing. Only one may be open at a time."""

    def __init__(self) -> None:
        super().__init__()
        self._waiting: defaultdict[str, list[Callable[[ModuleType], object]]] = defaultdict(list)
        self.wrap(sys.modules["importlib._bootstrap"], "_load_unlocked", self._import)

    def set(self, owner: Any, name: str, value: object) -> None:
        if name in vars(owner):
            self.callback(setattr, owner, name, vars(owner)[name])
        else:
            self.callback(delattr, owner, name)
        setattr(owner, name, value)

    def wrap(self, owner: Any, name: str, replacement: Replacement) -> None:
        """The first replacement of a name stays."""
        key, original = (id(owner), name), getattr(owner, name)
        if key in _replacements:
            return

        def stand_in(*args: Any, **kwargs: Any) -> Any:
            if (current := _replacements.get(key)) is None:
                return original(*args, **kwargs)
            return current(original, *args, **kwargs)

        _replacements[key] = replacement
        self.callback(_replacements.pop, key)
        # A built-in that a class keeps does not become its method, so neither may its stand-in.
        unbound = partial(stand_in) if inspect.isbuiltin(original) else stand_in
        self.set(owner, name, update_wrapper(unbound, original, updated=_attributes(original)))

    def wrap_named(self, name: str, replacement: Replacement) -> None:
        """Wrap `module:Class.function`, if its module is ever imported and has it."""
        module, _, path = name.partition(":")
        *owners, last = path.split(".")

        def wrap(imported: ModuleType) -> None:
            owner = reduce(lambda holder, part: getattr(holder, part, None), owners, imported)  # type: ignore[arg-type,return-value]
            if hasattr(owner, last):
                self.wrap(owner, last, replacement)

        self.on_import(module, wrap)

    def on_import(self, module: str, action: Callable[[ModuleType], object]) -> None:
        if module in sys.modules:
            action(sys.modules[module])
        else:
            self._waiting[module].append(action)

    def _import(self, load: Callable[[ModuleSpec], ModuleType], spec: ModuleSpec) -> ModuleType:
        """Every import passes through here, whichever loader it has."""
        module = load(spec)
        for action in self._waiting.pop(spec.name, ()):
            action(module)
        return module


def _attributes(original: object) -> tuple[str, ...]:
    return () if isinstance(original, type) else ("__dict__",)
