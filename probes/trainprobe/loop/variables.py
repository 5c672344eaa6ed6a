"""The variables of a script's frames, and the attributes of the objects that they hold."""

import copy
import sys
from argparse import Namespace
from collections.abc import Iterator, Mapping
from types import FrameType, SimpleNamespace
from typing import Any

from trainprobe.tracebacks import is_user_file

Scope = dict[str, Any]
_MAX_ITEMS, _MAX_DEPTH = 200, 4
_CONFIG_TYPES = ("dict", "CfgNode", "EasyDict", "AttrDict", "Munch")


class Variables:
    """The scopes of the user's frames, outermost first, and then those of the objects in them.

    A module's scope is its real globals. A function's scope is a copy of its locals.
    """

    def __init__(self, frames: list[FrameType]) -> None:
        frames = [frame for frame in frames if is_user_file(frame.f_code.co_filename)]
        modules = {id(frame.f_globals): frame.f_globals for frame in frames}
        functions = [dict(f.f_locals) for f in frames if f.f_locals is not f.f_globals]
        self.scopes: list[Scope] = [*modules.values(), *functions]
        self._frame_scopes = len(self.scopes)
        self._add([_attributes(value) for _, value in self.items()])
        self._numeric_keys: list[tuple[Scope, list[str]]] = []

    def with_scope(self, names: Scope, frame: FrameType) -> "Variables":
        """Return a copy that also has the loop's variables.

        A framework's loop keeps its counters deep in its objects, so those are added too.
        """
        wider = copy.copy(self)
        wider.scopes = self.scopes[:]
        wider._add([names])
        if not is_user_file(frame.f_code.co_filename):
            package, found = frame.f_globals["__name__"].partition(".")[0], [dict(frame.f_locals)]
            for _ in range(_MAX_DEPTH + 1):
                found = wider._add([_attributes(v, package) for s in found for v in s.values()])
        wider._numeric_keys = [(s, keys) for s in wider.scopes if (keys := _numbers_in(s, bool))]
        return wider

    def items(self) -> Iterator[tuple[str, Any]]:
        for scope in self.scopes:
            yield from (item for item in list(scope.items()) if item[0][:2] != "__")

    def containers(self) -> list[Any]:
        """Return the scopes and the short lists in them, for a snapshot to restore."""
        lists = [v for _, v in self.items() if type(v) is list and len(v) <= _MAX_ITEMS]
        return [*self.scopes, *lists]

    def settings(self) -> Iterator[tuple[int, str, float, object]]:
        """Yield each number as (its scope's index, its dotted name, its value, its container)."""
        seen: set[int] = set()

        def walk(members: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, float, object]]:
            if id(members) in seen or prefix.count(".") > _MAX_DEPTH:
                return
            seen.add(id(members))
            for name, value in list(members.items()):
                if type(value) in (int, float):
                    yield prefix + name, value, members
                elif not name.startswith("_") and (inner := _attributes(value)):
                    yield from walk(inner, f"{prefix}{name}.")

        for index, scope in enumerate(self.scopes):
            if index < self._frame_scopes:  # a frame: the objects in it have scopes of their own
                yield from ((index, name, scope[name], scope) for name in _numbers_in(scope))
            else:
                yield from ((index, *found) for found in walk(scope, ""))

    def replace(self, old: object, new: object) -> None:
        for scope in self.scopes:
            scope.update({name: new for name, value in scope.items() if value is old})

    def numbers(self) -> list[Scope]:
        """Return the counters, best losses and other numbers that track the script's progress."""
        return [{key: now[key] for key in keys if key in now} for now, keys in self._numeric_keys]

    def restore(self, numbers: list[Scope]) -> None:
        for (scope, _), values in zip(self._numeric_keys, numbers, strict=True):
            scope.update(values)

    def _add(self, scopes: list[Scope | None]) -> list[Scope]:
        known = set(map(id, self.scopes))
        new = list(
            {id(scope): scope for scope in scopes if scope and id(scope) not in known}.values()
        )
        self.scopes += new
        return new


def _numbers_in(scope: Scope, *more: type) -> list[str]:
    return [name for name, value in scope.items() if type(value) in (int, float, *more)]


def _attributes(value: object, package: str | None = None) -> Scope | None:
    """Return the object's attributes, if they are worth searching.

    That is so for a config dict or an instance of the user's class. With `package`, it is so only
    for an instance of that package's classes.
    """
    kind = type(value)
    if kind.__name__ in _CONFIG_TYPES and isinstance(value, dict) and not package:
        return (
            value if len(value) <= _MAX_ITEMS and all(type(key) is str for key in value) else None
        )
    if hasattr(kind, "zero_grad") or isinstance(value, type):  # a model or an optimizer
        return None
    modules = [str(base.__module__) for base in kind.__mro__]
    file = getattr(sys.modules.get(modules[0]), "__file__", None)
    is_users_class = (file and is_user_file(file)) or kind in (Namespace, SimpleNamespace)
    is_wanted = (
        any(name.partition(".")[0] == package for name in modules) if package else is_users_class
    )
    members = getattr(value, "__dict__", None) if is_wanted else None
    return members if type(members) is dict else None
