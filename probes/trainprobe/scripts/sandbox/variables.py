"""Reading and setting the variables of a paused script."""

import ctypes
import sys
from argparse import Namespace
from collections.abc import Iterator, Mapping, MutableMapping
from types import FrameType, SimpleNamespace
from typing import Any

from torch import nn
from torch.optim import Optimizer

from trainprobe.scripts.sandbox.isolation import is_users

_LARGEST_DICT, _DEEPEST = 200, 4
_RECORDS = ("dict", "CfgNode", "EasyDict", "AttrDict", "Munch")
Numbers = list[dict[str, Any]]


class Scope:
    """A frame's variables, a module's, or an object's attributes."""

    def __init__(self, holder: FrameType | MutableMapping[str, Any]) -> None:
        self._holder = holder

    def read(self) -> MutableMapping[str, Any]:
        return self._holder.f_locals if isinstance(self._holder, FrameType) else self._holder

    def write(self, values: dict[str, Any]) -> None:
        self.read().update(values)
        if sys.version_info < (3, 13) and isinstance(self._holder, FrameType):
            # Until PEP 667, `f_locals` is only a copy.
            ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(self._holder), ctypes.c_int(0))


class Variables:
    """Those of the script's frames, from the outside in, and of the objects that they hold."""

    def __init__(self, frames: list[FrameType]) -> None:
        modules = {id(frame.f_globals): frame.f_globals for frame in frames}
        functions = [frame for frame in frames if frame.f_locals is not frame.f_globals]
        self.scopes = [*map(Scope, modules.values()), *map(Scope, reversed(functions))]
        self._plain = len(self.scopes)
        held = {id(value): _attributes(value) for _, value in self.items()}
        self.scopes += [Scope(found) for found in held.values() if found]
        self._counted = [(scope, keys) for scope in self.scopes if (keys := _numbers_in(scope))]

    def items(self) -> Iterator[tuple[str, Any]]:
        for scope in self.scopes:
            yield from (item for item in list(scope.read().items()) if item[0][:2] != "__")

    def settings(self) -> Iterator[tuple[int, str, float, object]]:
        """Each number: its scope's index, its dotted name there, and what holds it."""
        seen: set[int] = set()

        def walk(members: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, float, object]]:
            if id(members) in seen or prefix.count(".") > _DEEPEST:
                return
            seen.add(id(members))
            for name, value in list(members.items()):
                if type(value) in (int, float):
                    yield prefix + name, value, members
                elif not name.startswith("_") and (inner := _attributes(value)):
                    yield from walk(inner, f"{prefix}{name}.")

        for index, scope in enumerate(self.scopes):
            members = scope.read()
            if index < self._plain:  # what it holds is a scope of its own
                yield from ((index, name, members[name], members) for name in _numbers_in(scope))
            else:
                yield from ((index, *found) for found in walk(members, ""))

    def replace(self, old: object, new: object) -> None:
        for scope in self.scopes:
            if names := [name for name, value in scope.read().items() if value is old]:
                scope.write(dict.fromkeys(names, new))

    def numbers(self) -> Numbers:
        """The counters, best losses and the like, which say how far the script has come."""
        read = ((scope.read(), keys) for scope, keys in self._counted)
        return [{key: now[key] for key in keys if key in now} for now, keys in read]

    def restore(self, numbers: Numbers) -> None:
        for (scope, _), values in zip(self._counted, numbers, strict=True):
            scope.write(values)


def _numbers_in(scope: Scope) -> list[str]:
    return [name for name, value in scope.read().items() if type(value) in (int, float)]


def _attributes(value: object) -> dict[str, Any] | None:
    if isinstance(value, dict) and type(value).__name__ in _RECORDS:
        is_record = len(value) <= _LARGEST_DICT and all(type(key) is str for key in value)
        return value if is_record else None
    file = getattr(sys.modules.get(type(value).__module__), "__file__", None)
    is_own = file and is_users(file) and not issubclass(type(value), nn.Module | Optimizer)
    is_plain = is_own or type(value) in (Namespace, SimpleNamespace)
    return getattr(value, "__dict__", None) if is_plain else None
